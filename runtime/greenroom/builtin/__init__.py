"""The built-in agent: a model on an OpenAI-compatible endpoint, with tools. Built on the public `Turn`."""
