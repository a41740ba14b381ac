"""hf:// against a stand-in that answers as huggingface_hub expects the hub to."""

import asyncio
import json
import pickle
import threading
from urllib.parse import unquote, urlsplit

import pytest

import aioloader as al
from aioloader.storage import pacing
from aioloader.storage.trees import open_tree
from tests.servers import noise
from tests.support import storage

OLD, NEW = "a" * 40, "b" * 40
REPO = "hf://datasets/owner/name"
SHARD = noise(10_000)


@pytest.fixture
def hub(serve, monkeypatch, tmp_path):
    """Its `store` holds the files under their commits, and serves those with a valid signature."""

    def stored(asked):
        return asked.file() if asked.path.endswith(f"?sig={hub.signature}") else asked.reply(403)

    def answer(asked):
        steps = unquote(urlsplit(asked.path).path).removeprefix("/api").split("/", 6)
        call, commit = steps[4], hub.main if steps[5] == "main" else steps[5]
        if call == "revision":
            return asked.reply(200, json.dumps({"sha": commit}).encode())
        if call == "tree":
            names = [name[41:] for name in hub.store.files if name.startswith(commit)]
            return asked.reply(
                200, json.dumps([{"type": "file", "path": n} for n in names]).encode()
            )
        target = f"{hub.store.url}/{commit}/{steps[6]}?sig={hub.signature}"
        return asked.reply(302, headers={"Location": target, "X-Repo-Commit": commit})

    files = {f"{commit}/{n}.bin": commit.encode() for commit in (OLD, NEW) for n in range(3)}
    hub = serve(answer=answer)
    hub.store = serve(files | {f"{OLD}/shard": SHARD}, stored)
    hub.main, hub.signature = OLD, 1
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    for name in (
        "HF_TOKEN",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_TOKEN_PATH",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    ):
        monkeypatch.delenv(name, raising=False)
    return hub


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer from-login"),
        ({"HF_TOKEN": "from-variable"}, "Bearer from-variable"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
async def test_the_token_of_a_login_goes_to_the_hub_alone(hub, put, monkeypatch, variables, sent):
    put("token", "from-login\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    async with storage() as store:
        for start in (0, 5):
            await store.read(f"{REPO}/shard", start, 10)
    assert {request.headers["Authorization"] for request in hub.requests} == {sent}
    assert {request.headers["Authorization"] for request in hub.store.requests} == {None}


@pytest.mark.parametrize("pattern", ["*.bin", "{0..2}.bin"])
def test_a_dataset_and_its_copies_stay_at_one_commit_when_the_branch_moves(hub, pattern):
    dataset = al.UrlDataset(f"{REPO}/{pattern}", kind="bytes")
    assert len(dataset) == 3
    if "*" not in pattern:  # nothing was listed, so the first read decides
        dataset[0]
    hub.main = NEW
    for twin in (dataset, pickle.loads(pickle.dumps(dataset))):
        assert [batch["bytes"] for batch in twin.batch(3)] == [[OLD.encode()] * 3]
    assert al.UrlDataset(f"{REPO}/{pattern}", kind="bytes")[0]["bytes"] == NEW.encode()


async def test_first_requests_that_meet_two_commits_agree_on_one(hub):
    answer, in_turn = hub.answer, threading.Lock()

    def moving(asked):
        with in_turn:
            answer(asked)
            hub.main = NEW

    hub.answer = moving
    async with storage() as store:
        bodies = await asyncio.gather(*(store.read(f"{REPO}/{n}.bin") for n in range(3)))
    assert len(set(bodies)) == 1


async def test_a_file_is_resolved_once_and_again_when_its_signature_expires(hub):
    async with storage(hedge=False) as store:
        for start in range(0, 10_000, 1000):
            hub.signature = 1 + (start >= 5000)
            assert await store.read(f"{REPO}/shard", start, start + 99) == SHARD[start : start + 99]
            assert len(hub.requests) == hub.signature


async def test_a_spent_quota_is_waited_for_beyond_the_timeout(hub, monkeypatch):
    monkeypatch.setattr(pacing, "LONGEST_RETRY_AFTER_SECONDS", 1)
    answer, spent = hub.answer, {"RateLimit": '"resolvers";r=0;t=2'}
    hub.answer = lambda e: e.reply(429, headers=spent) if len(hub.requests) == 1 else answer(e)
    async with storage(timeout=2) as store:
        assert await store.read(f"{REPO}/shard") == SHARD
    assert hub.requests[1].at - hub.requests[0].at >= 2


async def test_a_folder_that_holds_only_a_gitkeep_is_a_folder(hub):
    hub.store.files = {f"{OLD}/{name}": b"" for name in ("a/0.png", "b/.gitkeep", ".git/x")}
    async with storage() as store:
        assert (await open_tree(store, REPO, bool)).top() == (["a", "b"], [])
