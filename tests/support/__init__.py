"""Real servers, real databases and small clients for the tests."""
