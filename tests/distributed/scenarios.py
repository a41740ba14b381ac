"""What `test_ray.py` runs, each in a network namespace of its own."""

import asyncio
import contextlib
import os
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import aioloader as al
from tests import isolated
from tests.ingesting import contents, ledger, mixed_links, statuses, web, write_list
from tests.servers import Server
from tests.support import assert_same

_SMALL_STORE = 100 * 1024 * 1024


def a_node_dies(folder):
    from ray.cluster_utils import Cluster

    head = {"num_cpus": 0, "include_dashboard": False, "object_store_memory": _SMALL_STORE}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    doomed, _ = (cluster.add_node(num_cpus=1, object_store_memory=_SMALL_STORE) for _ in range(2))
    held, killed = set(), threading.Event()

    def answer(exchange):
        """Four shards wait at their last row: all that the two workers run at once."""
        number = exchange.name.partition("/")[2]
        if number and int(number) >= 80 and int(number) % 20 == 19 and not killed.is_set():
            held.add(exchange.name)
            killed.wait()
        web(exchange)

    def kill():
        while len(held) < 4:
            time.sleep(0.01)
        assert 0 < len(ledger(folder / "ray")) < 300
        raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
        workers = raylet.children(recursive=True)
        cluster.remove_node(doomed, allow_graceful=False)
        for worker in workers:  # or they would outlive their node long enough to finish
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        killed.set()

    with Server(answer=answer) as server:
        links = mixed_links(server, 300, ["gone", "page"])
        source = write_list(folder / "list.csv", [url for url, _ in links], text=range(300))
        options = {
            "allow_private": True,
            "shard_size": 20,
            "size": 24,
            "caption_column": "text",
            "timeout": 120,
        }
        threading.Thread(target=kill, daemon=True).start()
        asyncio.run(al.ingest(source, folder / "ray", ray=cluster.address, **options))
        assert sum(server.attempts[name] > 1 for name in held) == 2
        asyncio.run(al.ingest(source, folder / "local", **options))
        assert statuses(folder / "ray") == links
        assert contents(folder / "ray") == contents(folder / "local")

        server.answer = lambda exchange: exchange.reply(503)
        options |= {"shard_size": 100, "retries": 0}
        with pytest.raises(al.OutageError):
            asyncio.run(al.ingest(source, folder / "outage", ray=cluster.address, **options))
        assert ledger(folder / "outage") == []


def data_and_ranks(folder):
    import ray
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    ray.init(num_cpus=3, include_dashboard=False, object_store_memory=4 * _SMALL_STORE)
    images = al.synthetic.images(50, 12).transform(al.RandomCrop(8))
    rows = al.to_ray(images)
    assert rows.count() == 50
    assert_same(
        list(al.from_ray(rows)),
        [images[n] | {"label": np.int64(images[n]["label"])} for n in range(50)],
    )
    assert not rows.context.execution_options.preserve_order
    parts = [al.from_ray(rows).batch(50, rank=r, world_size=2, even=False).peek() for r in range(2)]
    assert_same(parts[1]["image"], np.stack([images[n]["image"] for n in range(1, 50, 2)]))

    class Mine(al.Dataset):
        def __len__(self):
            return 5

        async def get(self, index):
            return np.arange(index), al.Audio(np.ones((1, index + 1), "f4"), 8)

    found = [
        (len(r["0"]), r["1"].shape, r["1_sample_rate"]) for r in al.from_ray(al.to_ray(Mine()))
    ]
    assert found == [(n, (1, n + 1), 8) for n in range(5)]
    assert al.to_ray(al.Stream(["a", "b"])).take_all() == [{"value": "a"}, {"value": "b"}]
    assert al.to_ray([]).take_all() == []
    assert al.DataLoader(range(4), 4, rank="auto").peek().tolist() == [0, 1, 2, 3]

    def train():
        assert "RANK" not in os.environ
        options = {"rank": "auto", "even": False}
        shard = al.from_ray(ray.train.get_dataset_shard("train"))
        ids = [n for batch in shard.batch(4, **options) for n in batch["id"].tolist()]
        mine = al.DataLoader(range(6), 9, **options).peek().tolist()
        (folder / f"{ray.train.get_context().get_world_rank()}.rank").write_text(repr((mine, ids)))

    DataParallelTrainer(
        train,
        scaling_config=ray.train.ScalingConfig(num_workers=2),
        run_config=ray.train.RunConfig(storage_path=str(folder)),
        datasets={"train": ray.data.range(20)},
    ).fit()
    first, second = (eval((folder / f"{rank}.rank").read_text()) for rank in range(2))
    assert (first[0], second[0], sorted(first[1] + second[1])) == (
        [0, 2, 4],
        [1, 3, 5],
        [*range(20)],
    )


if __name__ == "__main__":
    isolated.enter()
    globals()[sys.argv[1]](Path(sys.argv[2]))
    print("passed", flush=True)
    os._exit(0)  # the namespace's end stops the cluster
