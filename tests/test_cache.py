from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from arena.core.cache import Cache


def test_a_new_cache_can_be_opened_by_many_at_once(tmp_path):
    barrier = Barrier(8)

    def put_key(file, key):
        barrier.wait()
        Cache(file).put(key, key)

    with ThreadPoolExecutor(8) as pool:
        for file in (tmp_path / f"{index}.sqlite" for index in range(20)):
            list(pool.map(put_key, [file] * 8, range(8)))
            assert list(map(Cache(file).get, range(8))) == list(range(8))
