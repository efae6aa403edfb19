import typer

from medallion_assets.cli.contracts import check, export, infer, schema

app = typer.Typer(no_args_is_help=True, help="Draft, check and export contracts.", rich_markup_mode=None)
for command in (infer.infer, check.check, export.export, schema.schema):
    app.command()(command)
