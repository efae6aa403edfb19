from medallion_assets.contract.fields import Section


class AutomationSettings(Section):
    pass
