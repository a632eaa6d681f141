"""OpenAI's Chat Completions API, as OpenAI, llama.cpp, vLLM and Ollama speak it."""
