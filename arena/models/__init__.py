"""Language models and web services: LLM clients, Hugging Face loading, embeddings and the sandbox."""
