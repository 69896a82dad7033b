"""Short hashes, for keys that must not hold the text that they stand for."""

import hashlib


def digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        data = str(part).encode(errors="surrogatepass")
        hashed.update(b"%d:%b" % (len(data), data))
    return hashed.hexdigest()[:32]
