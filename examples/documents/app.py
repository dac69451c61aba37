"""Reads documents through a stand-in for a provider that limits each tenant, and cannot read one scan in 100."""

import asyncio

from tidegate import App, Context, Fail, Retry

app = App("documents")


@app.tool(impact="observe")
def list_documents(count: int) -> list[int]:
    return list(range(1, count + 1))


# The limits hold across all workers, for each value of the run's label "tenant".
@app.tool(impact="operate", idempotent=True, rate="100/s", concurrency=8, per="tenant")
async def count_words(ctx: Context, document: int) -> int:
    await asyncio.sleep(0.01)
    if document % 100 == 0:
        raise Fail(f"document {document} is not legible")
    if document % 70 == 0 and ctx.attempt == 1:
        raise Retry("429 Too Many Requests", after="200ms")
    return 250


@app.tool(impact="observe")
def summarise(words: list[int | None], errors: list[str | None]) -> dict[str, int | list[str]]:
    read = [count for count in words if count is not None]
    return {"read": len(read), "words": sum(read), "failures": [error for error in errors if error]}
