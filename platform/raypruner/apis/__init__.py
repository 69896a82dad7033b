"""The chat APIs: finding a request's tool outputs, writing them back, and marking the cache."""
