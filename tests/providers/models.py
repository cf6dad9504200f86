"""Each provider's real model class, set up so that it contacts `url` and nothing else."""

CLAUDE, GPT, QWEN, GEMINI = "claude-sonnet-4-5", "gpt-5", "qwen3", "gemini-3-flash-preview"
CLIENT = {"api_key": "unused", "max_retries": 0}


def langchain_model(provider, url, **options):
    if provider == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return ChatAnthropic(**{"model": CLAUDE, "max_tokens": 2048, **CLIENT, **options}, base_url=url)
    if provider == "ollama":
        from langchain_ollama import ChatOllama

        return ChatOllama(**{"model": QWEN, "reasoning": True, **options}, base_url=url)
    if provider == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(**{"model": GEMINI, **CLIENT, **options}, vertexai=False, base_url=url)
    from langchain_openai import ChatOpenAI

    responses = {"openai": False, "responses": True}[provider]
    return ChatOpenAI(**{"model": GPT, **CLIENT, **options}, use_responses_api=responses, base_url=f"{url}/v1")


def llamaindex_model(provider, url, **options):
    """Given their limits, these don't ask for a model's metadata or download a tokenizer."""
    if provider == "anthropic":
        from llama_index.llms.anthropic import Anthropic

        return Anthropic(**{"model": CLAUDE, "max_tokens": 2048, **CLIENT, **options}, base_url=url)
    if provider == "ollama":
        from llama_index.llms.ollama import Ollama

        return Ollama(**{"model": QWEN, "context_window": 32000, "thinking": True, **options}, base_url=url)
    if provider == "gemini":
        from llama_index.llms.google_genai import GoogleGenAI

        limits = {"max_tokens": 2048, "context_window": 32000}
        return GoogleGenAI(**{"model": GEMINI, **limits, **CLIENT, **options}, http_options={"base_url": url})
    from llama_index.llms.openai import OpenAI, OpenAIResponses

    kind, limit = {"openai": (OpenAI, "max_tokens"), "responses": (OpenAIResponses, "max_output_tokens")}[provider]
    return kind(**{"model": GPT, limit: 2048, **CLIENT, **options}, api_base=f"{url}/v1")
