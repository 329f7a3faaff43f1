import asyncio
import json
import signal

import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc as grpc
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from feedsieve.cli.demo import SAMPLES
from feedsieve.model_repo.scorer import Item
from feedsieve.model_repo.triton.client import TritonScorer
from feedsieve.schemas.settings import load_settings
from feedsieve.workers.pipeline import Pipeline
from tests.support.commands import run
from tests.support.pipeline import judge, stream_of, verdicts_in
from tests.support.triton import Triton


def text_input(*texts):
    array = np.array([[text] for text in texts], object)
    return [grpc.InferInput("TEXT", array.shape, "BYTES").set_data_from_numpy(array)]


async def test_verdicts_are_those_of_the_embedded_scorer(triton, scorer):
    posts = [json.loads(line) for line in SAMPLES.read_bytes().splitlines()]
    posts += [
        {"id": "picture", "images": ["images/shark.jpg"]},
        {"id": "long", "text": "a b " * 3000},
        {"id": "chinese", "text": "喝大蒜水可以杀死病毒", "domain": "健康"},
    ]
    async with TritonScorer(triton.url, load_settings()) as remote:
        served = await judge(remote, posts, folder=SAMPLES.parent)
    for ours, theirs in zip(await judge(scorer, posts, folder=SAMPLES.parent), served, strict=True):
        assert theirs.score == pytest.approx(ours.score, abs=2e-5)
        rounded = {"scored_at": True, "score": True, "explanation": {"phrases"}}
        assert theirs.model_dump(exclude=rounded) == ours.model_dump(exclude=rounded)
        if ours.explanation:
            assert theirs.explanation.phrases[:1] == ours.explanation.phrases[:1]


async def test_requests_of_different_lengths_share_dynamic_batches(triton, scorer):
    items = [Item("word " * 7 * n + "end") for n in range(64)]
    async with TritonScorer(triton.url, load_settings()) as remote:
        served = await asyncio.gather(*(remote.score([item]) for item in items))
    expected = [answer.score for answer in await scorer.score(items)]
    assert [answer.score for (answer,) in served] == pytest.approx(expected, abs=1e-5)
    with grpc.InferenceServerClient(triton.url) as client:
        assert client.get_model_config("mtgpd").config.platform == "ensemble"
        (trunk,) = client.get_inference_statistics("mtgpd_trunk").model_stats
    assert trunk.execution_count < trunk.inference_stats.success.count


def test_any_client_may_send_text_alone_and_a_bad_request_fails_alone(triton):
    with grpc.InferenceServerClient(triton.url) as client:
        with pytest.raises(grpc.InferenceServerException, match="UnicodeDecodeError"):
            client.infer("mtgpd", text_input(b"\xff"))
        result = client.infer("mtgpd", text_input(b"Garlic water cures the coronavirus", b""))
    hoax, empty = result.as_numpy("SCORE")[:, 0]
    assert hoax > 0.5 and np.isnan(empty)


async def test_a_frozen_then_restarted_server_is_waited_out(tmp_path):
    stream = stream_of({"id": n, "text": "hello"} for n in range(500))
    settings = load_settings(triton={"timeout": 1})
    with Triton(tmp_path) as server:
        async with TritonScorer(server.url, settings) as remote:
            server.process.send_signal(signal.SIGSTOP)
            work = asyncio.create_task(Pipeline(stream, remote, settings).run())
            await asyncio.sleep(2.5)
            server.process.kill()
            await asyncio.sleep(1)
            assert (stream.committed, stream.published) == (0, [])
            await asyncio.to_thread(server.start)
            await work
    assert len(verdicts_in(stream)) == 500


def test_the_export_for_the_native_backend_matches_its_configs(tmp_path):
    assert run("triton", "export", tmp_path, "--backend", "onnxruntime").returncode == 0
    types = {"tensor(int32)": 8, "tensor(int64)": 9, "tensor(uint8)": 2, "tensor(float)": 11}
    for name in ("mtgpd_trunk", "mtgpd_image_trunk"):
        config = text_format.Parse((tmp_path / name / "config.pbtxt").read_text(), ModelConfig())
        assert (config.backend, config.HasField("dynamic_batching")) == ("onnxruntime", True)
        graph = onnxruntime.InferenceSession(
            tmp_path / name / "1/model.onnx", providers=["CPUExecutionProvider"]
        )
        assert [(t.name, t.data_type, [-1, *t.dims]) for t in (*config.input, *config.output)] == [
            (t.name, types[t.type], [size if isinstance(size, int) else -1 for size in t.shape])
            for t in (*graph.get_inputs(), *graph.get_outputs())
        ]
