"""Each kind of model file gives the scores that its own library gives."""

import json
import warnings

import catboost
import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import skl2onnx
import skops.io
import torch
import xgboost
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from mexmi_lab import InputError, evaluate, import_function, import_model, init
from shared.learning.onnx_export import export_onnx
from shared.models.bundle import Bundle
from tests.support.loans import FEATURES, encoded, loans, served

FRAME = loans()
X, Y = FRAME[FEATURES], FRAME.label
AS_CATEGORIES = X.astype({"region": "category", "branch": "category"})
TEXTS = pd.DataFrame(
    [(f"{word} film number {n}", word) for n in range(150) for word in ("good", "bad")],
    columns=["review", "mood"],
)


@pytest.fixture
def rows(tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def to_onnx(model, inputs, path):
    with warnings.catch_warnings(action="ignore"):
        graph = skl2onnx.to_onnx(model, initial_types=inputs, options={"zipmap": False})
    onnx.save(graph, path)


def onnx_pipeline(path, unknown="ignore"):
    model = encoded(LogisticRegression(max_iter=500), unknown).fit(X, Y)
    types = [StringTensorType, Int64TensorType, FloatTensorType, FloatTensorType]
    to_onnx(model, [(n, t([None, 1])) for n, t in zip(FEATURES, types, strict=True)], path)
    return model.predict_proba(X)


def xgboost_json(path):
    model = xgboost.XGBClassifier(n_estimators=60, enable_categorical=True, n_jobs=1)
    model.set_params(early_stopping_rounds=2)
    held_out = [(AS_CATEGORIES[400:], Y[400:] == "paid")]
    model.fit(AS_CATEGORIES[:400], Y[:400] == "paid", eval_set=held_out, verbose=False)
    model.save_model(path)
    return model.predict_proba(AS_CATEGORIES)


def lightgbm_text(path):
    model = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1, min_data_per_group=5)
    model.fit(AS_CATEGORIES, Y).booster_.save_model(path)
    return model.predict_proba(AS_CATEGORIES)


def catboost_file(path):
    model = catboost.CatBoostClassifier(30, verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(X, Y, cat_features=["region", "branch"]).save_model(path)
    return model.predict_proba(X)


def skops_pipeline(path):
    skops.io.dump(model := encoded(HistGradientBoostingClassifier(max_iter=20)).fit(X, Y), path)
    return model.predict_proba(X)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("model.onnx", onnx_pipeline),
        ("model.json", xgboost_json),
        ("model.ubj", xgboost_json),
        ("model.txt", lightgbm_text),
        ("model.cbm", catboost_file),
        ("model.skops", skops_pipeline),
    ],
)
def test_a_bundle_scores_records_as_the_library_does(name, save, rows, tmp_path):
    expected = save(tmp_path / name)
    result = import_model(tmp_path / name, tmp_path / "bundle", data=rows)
    assert result.record.task.classes == ("late", "paid")
    kinds = [column.kind for column in result.record.task.inputs.columns]
    assert kinds == ["category", "category", "number", "number"]
    assert np.allclose(served(tmp_path / "bundle", X.assign(note="extra")), expected, atol=1e-4)


@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_a_new_category_is_taken_only_where_the_model_takes_it(unknown, rows, tmp_path):
    onnx_pipeline(tmp_path / "model.onnx", unknown)
    import_model(tmp_path / "model.onnx", tmp_path / "bundle", data=rows)
    later = X[:5].assign(region="Mars")
    if unknown == "error":
        with pytest.raises(InputError, match="'region' has no category 'Mars'"):
            Bundle(tmp_path / "bundle").task.inputs.from_records(later.to_dict("records"))
        as_missing = served(tmp_path / "bundle", later.assign(region=None))
        assert np.array_equal(served(tmp_path / "bundle", later), as_missing)
    else:
        model = encoded(LogisticRegression(max_iter=500)).fit(X, Y)
        assert np.allclose(served(tmp_path / "bundle", later), model.predict_proba(later), 0, 1e-4)


def test_a_bundle_that_would_differ_is_refused_by_its_column(tmp_path):
    """These numbers differ only beyond the precision that a bundle's numbers have."""
    frame = FRAME.assign(account=2**40 + (Y == "paid"))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    model = HistGradientBoostingClassifier(max_iter=9).fit(frame[["amount", "account"]], Y)
    skops.io.dump(model, tmp_path / "model.skops")
    arguments = (tmp_path / "model.skops", tmp_path / "bundle")
    with pytest.raises(InputError, match=r"would differ .* column 'account'"):
        import_model(*arguments, data=tmp_path / "rows.csv")
    assert not (tmp_path / "bundle").exists()
    import_model(*arguments, data=tmp_path / "rows.csv", categories=["account"])
    assert np.allclose(
        served(tmp_path / "bundle", frame), model.predict_proba(frame[["amount", "account"]])
    )


def test_a_skops_file_that_holds_a_function_is_not_loaded(rows, tmp_path):
    model = make_pipeline(FunctionTransformer(json.dumps), LogisticRegression())
    skops.io.dump(model, tmp_path / "model.skops")
    with pytest.raises(InputError, match=r"json\.dumps.*could run any code"):
        import_model(tmp_path / "model.skops", tmp_path / "bundle", data=rows)


def test_a_regressor_is_refused(rows, tmp_path):
    xgboost.XGBRegressor(n_estimators=2).fit(X[["age"]], X.amount).save_model(tmp_path / "m.json")
    with pytest.raises(InputError, match="no class probabilities"):
        import_model(tmp_path / "m.json", tmp_path / "bundle", data=rows)


@pytest.mark.parametrize("name", ["model.onnx", "model.skops"])
def test_a_text_pipeline_and_init_remembers_its_columns(name, tmp_path):
    TEXTS.to_csv(tmp_path / "rows.csv", index=False)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TEXTS.review, TEXTS.mood)
    if name == "model.onnx":
        model.steps[0][1].lowercase = False  # Lowering needs a locale that a machine may lack.
        to_onnx(model, [("text", StringTensorType([None, 1]))], tmp_path / name)
    else:
        skops.io.dump(model, tmp_path / name)
    rows, told = tmp_path / "rows.csv", []
    import_model(tmp_path / name, tmp_path / "bundle", data=rows, text="review", label="mood")
    found = Bundle(tmp_path / "bundle").probabilities(TEXTS.review.to_numpy(object))
    assert np.allclose(found, model.predict_proba(TEXTS.review), atol=1e-4)
    init(rows, tmp_path / "scenario.toml", model=tmp_path / "bundle", tell=told.append)
    assert "Classes (2), from 'mood': 'bad' 150, 'good' 150." in told


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def test_a_token_model_in_optimums_folder(encoder, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer, names = AutoTokenizer.from_pretrained(encoder), {0: "bad", 1: "good"}
    model = AutoModelForSequenceClassification.from_pretrained(encoder, id2label=names).eval()
    tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    nn.init.normal_(model.classifier.weight, std=5)
    texts = [" ".join(list(tokenizer.vocab)[:length]) for length in (3, 12, 7)]
    tokens = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    (folder := tmp_path / "optimum").mkdir()
    export_onnx(Logits(model).eval(), dict(tokens), {0: "n", 1: "length"}, folder / "model.onnx")
    graph = onnx.load(folder / "model.onnx")
    graph.graph.output[0].name = graph.graph.node[-1].output[0] = "logits"  # As Optimum names it.
    onnx.save(graph, folder / "model.onnx")
    tokenizer.save_pretrained(folder)
    model.config.save_pretrained(folder)
    assert import_model(folder, tmp_path / "bundle").record.task.classes == ("bad", "good")
    found = Bundle(tmp_path / "bundle").probabilities(np.array(texts, object))
    assert np.allclose(found, model(**tokens).logits.softmax(1).detach(), atol=1e-4)


def test_scores_with_trailing_axes(tmp_path):
    network, images = nn.Conv2d(3, 4, 8).eval(), torch.rand(5, 3, 8, 8).mul(255).round()
    export_onnx(network, {"input": images / 255}, {0: "n"}, tmp_path / "model.onnx")
    stated = {"classes": list("abcd"), "outputs": "logits", "scale": 1}
    import_model(tmp_path / "model.onnx", tmp_path / "bundle", **stated)
    found = Bundle(tmp_path / "bundle").probabilities(images.permute(0, 2, 3, 1).byte().numpy())
    assert np.allclose(found, network(images / 255).flatten(1).softmax(1).detach(), atol=1e-5)


def test_any_function_is_a_victim_while_its_block_lasts(rows, tmp_path):
    model = encoded(LogisticRegression(max_iter=500)).fit(X, Y)
    with import_function(model.predict_proba, tmp_path / "bundle", data=rows) as bundle:
        assert np.allclose(served(bundle, X), model.predict_proba(X), atol=1e-5)
        scenario = init(rows, tmp_path / "scenario.toml", model=bundle)
        results = evaluate(scenario, tmp_path / "results", only=["random"])
    assert results.exit_code == 0
    with pytest.raises(InputError, match="only inside the `with` block"):
        served(bundle, X)


def test_a_function_that_fails_says_why(rows, tmp_path):
    with (
        pytest.raises(InputError, match="KeyError: 'income'"),
        import_function(lambda frame: frame["income"], tmp_path / "bundle", data=rows),
    ):
        pass
