import pytest_asyncio

from tests.gradmend.lsp.editor import editing


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def editor():
    """One server for a module's tests, each of which opens files in a folder of its own."""
    async with editing() as session:
        yield session
