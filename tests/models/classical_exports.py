"""Fits small scikit-learn, XGBoost, LightGBM and CatBoost models, and exports them as users do.

Each of `EXPORTS` gives a model, and feeds of `ROWS` rows that it was not fitted on. Exports that
ONNX Runtime cannot run are left out, such as those of RadiusNeighborsClassifier.
"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import kernels
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils import all_estimators

sk = SimpleNamespace(**dict(all_estimators()))

FITTED, ROWS, FEATURES = 150, 200, 6
NAMES = np.array(["setosa", "a c", "naïve", "b"])

_generator = np.random.default_rng(0)
_classes = _generator.integers(0, 4, FITTED + ROWS)
_x = _generator.normal(0, 1, (4, FEATURES))[_classes]
_x += _generator.normal(0, 1, _x.shape)
_real = _x @ _generator.normal(0, 1, FEATURES) + _generator.normal(0, 0.3, len(_x))
_is_missing = _generator.random(_x.shape) < 0.1
# Rows past those that are fitted also hold categories that the models have not seen.
_codes = _generator.integers(0, 4 + (np.arange(len(_x)) >= FITTED)[:, None], _x.shape)

INPUTS = {
    "float32": np.float32(_x),
    "float64": _x,
    "positive": np.float32(abs(_x) + 0.1),
    "missing": np.float32(np.where(_is_missing, np.nan, _x)),
    "int64": _codes * 7,
    "codes": np.float32(_codes),
    "strings": np.array(["red", "green", "", "grün", "unseen"], object)[_codes],
}
INPUTS["frame"] = pd.DataFrame(
    {
        "age": INPUTS["missing"][:, 0],
        "fare": INPUTS["float32"][:, 1],
        "floor": INPUTS["int64"][:, 0],
        "port": INPUTS["strings"][:, 1],
        "deck": INPUTS["strings"][:, 2],
    }
)
TARGETS = {
    "binary": _classes % 2,
    "classes": _classes * 10 - 10,
    "indices": _classes,
    "names": NAMES[_classes],
    "real": _real,
    "positive": abs(_real) + 0.1,
    "reals": np.stack([_real, _x[:, 0] - _real], 1),
    "labels": np.stack([_classes % 2, _classes // 2], 1),
}

EXPORTS = {}


def make_feeds(x):
    if isinstance(x, pd.DataFrame):
        return {name: np.array(x[name].tolist(), x[name].to_numpy().dtype)[:, None] for name in x}
    return {"X": x}


def export_sklearn(make, inputs, target, opset=21, **options):
    x, estimator = INPUTS[inputs], make()
    np.random.seed(0)  # For the estimators that are given no seed.
    estimator.fit(x[:FITTED], TARGETS[target][:FITTED])
    if options.get("return_std"):
        estimator.predict(x[:1], return_std=True)  # The converter reads what this computes.
    feeds = make_feeds(x[FITTED:])
    types = [
        (name, TENSOR_TYPES[array.dtype.name]([None, array.shape[1]]))
        for name, array in feeds.items()
    ]
    if target == "labels":
        options.setdefault("zipmap", False)
    # One converter must be told the version of ai.onnx.ml, and another fails if it is.
    opsets = {"": opset, "ai.onnx.ml": 3} if isinstance(estimator, sk.IsolationForest) else opset
    return to_onnx(
        estimator, initial_types=types, options=options or None, target_opset=opsets
    ), feeds


TENSOR_TYPES = {
    "float32": data_types.FloatTensorType,
    "float64": data_types.DoubleTensorType,
    "int64": data_types.Int64TensorType,
    "object": data_types.StringTensorType,
}


def add(recipes, inputs="float32", targets="real", **options):
    """A recipe is an expression, with `sk` left out, that makes an estimator; one on each line."""
    scope = vars(sk) | vars(kernels) | RECIPE_NAMES
    for recipe in filter(None, map(str.strip, recipes.splitlines())):
        for each_input in inputs.split():
            for target in targets.split():
                name = f"{recipe} {each_input} {target} {options or ''}".strip()
                make = partial(eval, recipe, scope)
                EXPORTS[name] = partial(export_sklearn, make, each_input, target, **options)


RECIPE_NAMES = {
    "pipeline": make_pipeline,
    "union": make_union,
    "columns": make_column_transformer,
    "nan": np.nan,
}

add(
    """
    LogisticRegression()
    LinearSVC()
    RidgeClassifier()
    SGDClassifier(loss="log_loss")
    SGDClassifier(loss="modified_huber")
    LinearDiscriminantAnalysis()
    QuadraticDiscriminantAnalysis()
    SVC()
    SVC(probability=True)
    NuSVC(kernel="poly")
    GaussianNB()
    BernoulliNB()
    KNeighborsClassifier()
    MLPClassifier(max_iter=20)
    DecisionTreeClassifier()
    RandomForestClassifier(10)
    GradientBoostingClassifier(n_estimators=5)
    HistGradientBoostingClassifier(max_iter=5)
    AdaBoostClassifier(n_estimators=5)
    BaggingClassifier(LogisticRegression(), 3, max_features=0.7)
    CalibratedClassifierCV(LinearSVC(), cv=2)
    CalibratedClassifierCV(GaussianNB(), method="isotonic", cv=2)
    OneVsRestClassifier(SVC(kernel="sigmoid"))
    VotingClassifier([("a", GaussianNB()), ("b", LinearSVC())], flatten_transform=False)
    StackingClassifier([("a", GaussianNB()), ("b", LogisticRegression())], cv=2)
    """,
    targets="binary names",
)
add(
    """
    Perceptron()
    OneVsOneClassifier(LogisticRegression())
    LogisticRegressionCV(Cs=2, cv=2)
    KNeighborsClassifier(3, weights="distance", p=1)
    ExtraTreesClassifier(5)
    GridSearchCV(SVC(kernel="linear"), {"C": [1, 2]}, cv=2)
    VotingClassifier([("a", ExtraTreeClassifier())], voting="soft", flatten_transform=False)
    """,
    targets="classes",
)
add("MultinomialNB()\nComplementNB()", "positive", "names")
add("CategoricalNB(min_categories=30)", "int64", "classes")
add(
    """
    LogisticRegression()
    SVC(probability=True)
    GaussianNB()
    KNeighborsClassifier()
    MLPClassifier(max_iter=20)
    RandomForestClassifier(5)
    """,
    "float64 int64",
    "classes",
    zipmap=False,
)
add("LogisticRegression()\nRandomForestClassifier(5)", targets="classes names", zipmap="columns")
add("LogisticRegression()\nSVC()", targets="binary classes", raw_scores=True)
add("LogisticRegression()", targets="names", zipmap=False, output_class_labels=True)
add("KNeighborsClassifier()", "float32 float64", "classes", optim="cdist", zipmap=False)
add(
    """
    MultiOutputClassifier(LogisticRegression())
    RandomForestClassifier(5)
    KNeighborsClassifier()
    MLPClassifier(max_iter=20)
    OneVsRestClassifier(LogisticRegression())
    """,
    targets="labels",
)

add(
    """
    LinearRegression()
    BayesianRidge()
    KNeighborsRegressor(weights="distance")
    MLPRegressor(max_iter=20, activation="tanh")
    GaussianProcessRegressor()
    """,
    "float32 float64",
)
add(
    """
    HuberRegressor()
    RandomForestRegressor(5)
    AdaBoostRegressor(n_estimators=5)
    RANSACRegressor()
    LinearSVR()
    SVR()
    NuSVR(kernel="poly")
    GradientBoostingRegressor(n_estimators=5)
    HistGradientBoostingRegressor(max_iter=5)
    BaggingRegressor(n_estimators=3)
    VotingRegressor([("a", Ridge()), ("b", SVR())])
    StackingRegressor([("a", Ridge()), ("b", DecisionTreeRegressor())], cv=2)
    GaussianProcessRegressor(RationalQuadratic() + 2 * DotProduct(), alpha=1, optimizer=None)
    GaussianProcessRegressor(Matern() + WhiteKernel(), optimizer=None)
    """
)
add("PoissonRegressor()\nGammaRegressor()\nTweedieRegressor()", targets="positive")
add(
    """
    Ridge(fit_intercept=False)
    MultiTaskLasso()
    PLSRegression()
    MultiOutputRegressor(SVR())
    ExtraTreesRegressor(5)
    KNeighborsRegressor()
    """,
    targets="reals",
)

add(
    """
    StandardScaler()
    MinMaxScaler(clip=True)
    Normalizer()
    Binarizer()
    PCA(3, whiten=True)
    KMeans(3)
    GaussianMixture(3)
    """,
    "float32 float64",
)
add(
    """
    RobustScaler()
    MaxAbsScaler()
    Normalizer("max")
    PowerTransformer()
    PolynomialFeatures(3)
    KBinsDiscretizer(3, encode="onehot-dense")
    QuantileTransformer(n_quantiles=20)
    KBinsDiscretizer(4, encode="ordinal")
    TruncatedSVD()
    KernelPCA(2, kernel="rbf")
    GaussianRandomProjection(3)
    MiniBatchKMeans(3)
    BayesianGaussianMixture(n_components=2, covariance_type="diag")
    SelectKBest(k=2)
    RFE(Ridge())
    union(PCA(2), StandardScaler())
    NearestNeighbors(radius=None)
    KNeighborsTransformer()
    NeighborhoodComponentsAnalysis(2, max_iter=3)
    IsolationForest(n_estimators=5)
    LocalOutlierFactor(novelty=True)
    OneClassSVM()
    SGDOneClassSVM()
    RandomTreesEmbedding(3, sparse_output=False)
    TfidfTransformer()
    """,
    targets="classes",
)
add("GaussianMixture(2, covariance_type='tied')", score_samples=True)
add("DecisionTreeClassifier()", targets="classes", zipmap=False, decision_path=True)
add("RandomForestRegressor(3)", decision_leaf=True)
add("SimpleImputer()\nKNNImputer()\nHistGradientBoostingRegressor(max_iter=5)", "missing")
add(
    """
    OneHotEncoder(handle_unknown="ignore")
    OneHotEncoder(handle_unknown="ignore", drop="first")
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    TargetEncoder()
    """,
    "strings int64 codes",
)
add("SimpleImputer(missing_values='', strategy='constant', fill_value='none')", "strings")
add(
    """
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=nan, max_categories=3)
    """,
    "strings int64",
)
add("OrdinalEncoder(handle_unknown='use_encoded_value', unknown_value=-1)", "missing")
add("GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=None)", "float64", return_std=True)
for _opset in 9, 11:
    add(
        """
        pipeline(StandardScaler(), PCA(3), LogisticRegression())
        SVC()
        BernoulliNB()
        CalibratedClassifierCV(GaussianNB(), cv=2)
        BaggingClassifier(LogisticRegression(), 2)
        """,
        targets="names",
        opset=_opset,
    )
add("KNeighborsClassifier()\nGaussianMixture(2)\nKMeans(2)", targets="classes", opset=11)

RECIPE_NAMES["prepare"] = lambda: make_column_transformer(
    (make_pipeline(sk.SimpleImputer(strategy="median"), sk.StandardScaler()), ["age", "fare"]),
    (sk.OneHotEncoder(handle_unknown="ignore"), ["port", "deck"]),
    (sk.OneHotEncoder(handle_unknown="ignore"), ["floor"]),
    (sk.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["deck"]),
    ("passthrough", ["fare"]),
)
add(
    """
    pipeline(prepare(), LogisticRegression())
    pipeline(prepare(), RandomForestClassifier(5))
    pipeline(prepare(), SelectKBest(k=5), SVC(probability=True))
    """,
    "frame",
    "binary names",
)


def export_label_transformer(make, target):
    y = TARGETS[target]
    y = y.astype(object) if y.dtype.kind == "U" else y
    types = [("X", TENSOR_TYPES[y.dtype.name]([None]))]
    return to_onnx(make().fit(y), initial_types=types), {"X": y[FITTED:]}


for _make, _target in product([sk.LabelEncoder, sk.LabelBinarizer], ["names", "classes"]):
    EXPORTS[f"{_make.__name__}() {_target}"] = partial(export_label_transformer, _make, _target)


def export_dictionary_pipeline():
    rows = [
        {str(name): float(x) for name, x in zip(NAMES, row, strict=True) if x > 0}
        for row in _x[:FITTED, :4]
    ]
    pipeline = make_pipeline(sk.DictVectorizer(sparse=False), sk.LogisticRegression())
    key, value = data_types.StringTensorType([1]), data_types.FloatTensorType([1])
    types = [("X", data_types.DictionaryType(key, value))]
    return to_onnx(pipeline.fit(rows, TARGETS["names"][:FITTED]), initial_types=types)


def export_booster(make, convert, target, **options):
    x = INPUTS["missing"]
    booster = make().fit(x[:FITTED], TARGETS[target][:FITTED])
    types = [("X", FloatTensorType([None, FEATURES]))]
    return convert(booster, initial_types=types, **options), {"X": x[FITTED:]}


def export_catboost(make, target):
    x = INPUTS["missing"]
    booster = make(iterations=8, verbose=False, allow_writing_files=False, thread_count=1)
    booster.fit(x[:FITTED], TARGETS[target][:FITTED])
    with tempfile.TemporaryDirectory() as folder:
        booster.save_model(str(path := Path(folder, "model.onnx")), format="onnx")
        return onnx.load(path), {"features": x[FITTED:]}


for _target in "binary", "indices", "names", "real":
    _kind = "Regressor" if _target == "real" else "Classifier"
    _lightgbm = partial(getattr(lightgbm, "LGBM" + _kind), n_estimators=8, verbose=-1, n_jobs=1)
    _xgboost = partial(getattr(xgboost, "XGB" + _kind), n_estimators=8, n_jobs=1)
    _catboost = getattr(catboost, "CatBoost" + _kind)
    EXPORTS[f"LightGBM {_target}"] = partial(
        export_booster, _lightgbm, onnxmltools.convert_lightgbm, _target
    )
    EXPORTS[f"CatBoost {_target}"] = partial(export_catboost, _catboost, _target)
    if _target != "names":
        EXPORTS[f"XGBoost {_target}"] = partial(
            export_booster, _xgboost, onnxmltools.convert_xgboost, _target
        )
