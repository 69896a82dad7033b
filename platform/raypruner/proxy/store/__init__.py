"""What the server remembers between requests, shared by its replicas."""

from raypruner.proxy.store.base import Store, StoreError, StoreFull, StoreSettings

__all__ = ["Store", "StoreError", "StoreFull", "StoreSettings", "open_store"]


def open_store(settings: StoreSettings) -> Store:
    if settings.is_redis():
        from raypruner.proxy.store.redis import RedisStore

        return RedisStore(settings)
    from raypruner.proxy.store.sqlite import SqliteStore

    return SqliteStore(settings)
