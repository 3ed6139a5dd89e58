"""Agreement with the libraries that people train with, and the examples on live models."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import hyperadapt as ha
from hyperadapt.testing import ModelError, check_model

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("c", [1.0, 0.1, 1.313, 1 / 384, 4.0])
@pytest.mark.parametrize("model", ["lorentz", "ball"])
def test_distances_agree_with_geoopt(model, c, monkeypatch):
    torch = pytest.importorskip("torch")
    # geoopt 0.5 compiles its formulas with TorchScript, which torch has dropped.
    monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    geoopt = pytest.importorskip("geoopt")
    tangent = torch.tensor(np.random.default_rng(0).normal(size=(200, 6)) / c**0.5 / 2)
    if model == "lorentz":
        manifold, space = geoopt.Lorentz(torch.tensor(1 / c, dtype=torch.float64)), ha.Lorentz(-c)
        tangent = torch.nn.functional.pad(tangent, (1, 0))
    else:
        manifold, space = geoopt.PoincareBall(torch.tensor(c, dtype=torch.float64)), ha.Poincare(-c)
    x = manifold.expmap0(tangent).detach()
    theirs = manifold.dist(x[:100], x[100:]).detach()
    np.testing.assert_allclose(space.distance(x[:100], x[100:]), theirs, rtol=1e-9)
    np.testing.assert_allclose(space.radius(x), manifold.dist0(x).detach(), rtol=1e-9)
    found = check_model(
        lambda rows: x[rows].float(), space, inputs=range(39), distance=manifold.dist
    )
    assert found["scorer"].status == "pass"


def test_neighbours_agree_with_gensim():
    pytest.importorskip("gensim")
    example = runpy.run_path(str(EXAMPLES / "gensim_model.py"))
    model = example["train"](example["taxonomy"](branches=3))
    with ha.connect() as db:
        items = db.create("tree", model.vectors, space=ha.Poincare(), ids=model.index_to_key)
        for name in model.index_to_key:
            # gensim counts its first key among that key's own neighbours.
            others = [pair for pair in model.most_similar(name, topn=6) if pair[0] != name]
            names, distances = zip(*others[:5], strict=True)
            hits = items.neighbors(name, k=5)
            assert hits.ids == list(names)
            np.testing.assert_allclose(hits.distances, distances, rtol=1e-7)


def passed(output):
    return {line.split()[1] for line in output.splitlines() if line.startswith("pass")}


def test_the_gensim_example(capsys):
    pytest.importorskip("gensim")
    runpy.run_path(str(EXAMPLES / "gensim_model.py"), run_name="__main__")
    assert passed(capsys.readouterr().out) >= {"manifold", "scorer", "hierarchy", "float32"}


@pytest.fixture(scope="module")
def text_example():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLES / "text_model.py"))
    try:
        return example, example["HyperbolicEncoder"]()
    except OSError as error:
        pytest.skip(f"{example['NAME']} cannot be downloaded: {error}")


@pytest.mark.usefixtures("text_example")
def test_the_text_example(capsys):
    runpy.run_path(str(EXAMPLES / "text_model.py"), run_name="__main__")
    assert passed(capsys.readouterr().out) >= {"manifold", "batch", "scorer", "float32"}


def test_the_text_encoder_sabotaged(text_example, monkeypatch):
    example, encoder = text_example
    space, texts = ha.Lorentz(-example["C"]), ["a dog", "a small red bicycle", "rain"]
    monkeypatch.setattr(encoder, "pool", lambda tokens, mask: tokens.mean(dim=1))
    with pytest.raises(ModelError, match="attention mask"):
        check_model(encoder, space, inputs=texts)
    encoder.model.train()
    with pytest.raises(ModelError, match=r"model\.eval"):
        check_model(encoder, space, inputs=texts)
