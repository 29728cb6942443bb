import logging

import pytest
import uvloop

from tests.proxy.rig import Rig


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def rig(caplog):
    """However a test ends its requests, none may stay in flight, and no callback may raise."""
    caplog.set_level(logging.INFO)
    async with Rig() as rig:
        yield rig
        await rig.expect_idle()
    records = caplog.get_records("call")
    assert [each.getMessage() for each in records if each.levelno >= logging.ERROR] == []
