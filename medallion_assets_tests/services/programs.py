"""The programs beyond Python's packages that these tests drive."""

import contextlib
import os
import shutil

import pytest

# Chromium would otherwise call its makers at every start. The last rule leaves pages no address but loopback.
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def program(name):
    if path := shutil.which(name):
        return path
    if os.environ.get("REQUIRE_SERVICES"):
        pytest.fail(f"{name} is not on PATH. .ci/run shows how to install it")
    pytest.skip(f"{name} is not on PATH")


@contextlib.contextmanager
def browser(url, **options):
    """A window of headless Chromium that can reach nothing but loopback."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=_OFFLINE)
        try:
            yield chromium.new_context(base_url=url, locale="en-GB", timezone_id="UTC", **options)
        finally:
            chromium.close()
