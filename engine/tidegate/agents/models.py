"""Makes one model call through pydantic-ai. Retries are the kernel's, so that a pause holds no slot."""

import asyncio
import os
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urldefrag

from tidegate.agents.sight import Sight
from tidegate.errors import Fail, Retry

if TYPE_CHECKING:
    from pydantic_ai.models import Model

MAX_REPLY_TOKENS = 8000
_PASSING = (408, 409, 425, 429)


class Reply(NamedTuple):
    text: str
    tokens_in: int
    tokens_out: int


async def ask_model(name: str, sight: Sight) -> Reply:
    # Importing takes over a second, which the loop that all async tools share must not spend.
    model = await asyncio.to_thread(_model, name)

    from pydantic_ai import ModelRequest, exceptions
    from pydantic_ai.direct import model_request
    from pydantic_ai.models import ModelRequestParameters
    from pydantic_ai.output import OutputObjectDefinition
    from pydantic_ai.tools import ToolDefinition

    schema = sight.form.schema
    if model.profile.get("supports_json_schema_output"):
        output = OutputObjectDefinition(json_schema=schema, name="decision", strict=False)
        parameters = ModelRequestParameters(output_mode="native", output_object=output)
    else:
        tool = ToolDefinition(name="decide", parameters_json_schema=schema, kind="output", strict=False)
        parameters = ModelRequestParameters(output_mode="tool", output_tools=[tool], allow_text_output=False)
    request = ModelRequest.user_text_prompt(sight.prompt, instructions=sight.instructions)
    try:
        response = await model_request(
            model, [request], model_settings={"max_tokens": MAX_REPLY_TOKENS}, model_request_parameters=parameters
        )
    except exceptions.ModelAPIError as error:
        status = getattr(error, "status_code", 503)
        if isinstance(error, exceptions.ModelQuotaExceededError) or (status < 500 and status not in _PASSING):
            raise Fail(f"the model's provider refused the call: {error}") from None
        raise Retry(f"the model's provider is unavailable: {error}", after=error.retry_after) from None
    calls = response.tool_calls
    text = calls[0].args_as_json_str() if calls else response.text or ""
    usage = response.usage
    # A server that reports no usage must not make the budget endless.
    tokens_in = usage.input_tokens or (len(sight.instructions) + len(sight.prompt)) // 4
    return Reply(text, tokens_in, usage.output_tokens or len(text) // 4)


@lru_cache(maxsize=32)
def _model(name: str) -> "Model":
    try:
        from pydantic_ai.exceptions import UserError
        from pydantic_ai.models import infer_model

        try:
            model = _at_url(name) if name.startswith(("http://", "https://")) else infer_model(name)
        except (UserError, ValueError) as error:
            raise Fail(f'the model "{name}" cannot be used on this worker: {error}') from None
    except ImportError as error:
        raise Fail(f'this worker lacks a package for the model "{name}" (see the extra "agents"): {error}') from None
    if hasattr(client := getattr(model, "client", None), "max_retries"):
        client.max_retries = 0  # type: ignore[union-attr]
    return model


def _at_url(url: str) -> "Model":
    from openai import APIConnectionError, APIStatusError, AsyncOpenAI, OpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    base, name = urldefrag(url)
    # A submitter chooses the URL, so the worker's key goes only to the one that the worker itself names.
    own = base.rstrip("/") == os.environ.get("OPENAI_BASE_URL", "").rstrip("/")
    key = (own and os.environ.get("OPENAI_API_KEY")) or "none"
    if not name:
        try:
            names = [model.id for model in OpenAI(base_url=base, api_key=key, max_retries=0, timeout=30).models.list()]
        except APIConnectionError as error:
            raise Retry(f"the model's server is unavailable: {error}") from None
        except APIStatusError:
            names = []
        if len(names) != 1:
            raise Fail(f"name the model after the URL, as in {base}#{names[0] if names else 'name'}")
        name = names[0]
    provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=base, api_key=key))
    profile = OpenAIModelProfile(supports_json_schema_output=True, openai_chat_supports_max_completion_tokens=False)
    return OpenAIChatModel(unquote(name), provider=provider, profile=profile)
