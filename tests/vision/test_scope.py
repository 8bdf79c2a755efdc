"""The fast operations exist only during a fetch, and only for the thread that fetches."""

import contextlib
import functools
import inspect
import io
import itertools
import math
import os
import pickle
import platform
import random
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from unittest import mock

import numpy as np
import pytest
import torch
from packaging.version import Version
from PIL import Image, ImageEnhance, ImageOps, JpegImagePlugin
from torchvision import transforms as v1
from torchvision.transforms import v2

from shmloader._accel import fast_paths, guards, hooks, libraries, ops
from shmloader._accel.scope import NOT_LOADED, Scope
from shmloader._adapters.torchvision.draws import TorchDraws
from shmloader._image import _native
from shmloader.vision import fuse
from tests.vision.comparing import assert_unnoticed, outcome, ran, summary
from tests.vision.pictures import MEAN, ROOT, STD, encode, noise
from tests.vision.test_pipelines import RECIPES

JPEG = encode(noise(60, 75))
EVALUATION = v1.Compose([v1.Resize(30), v1.CenterCrop(24), v1.ToTensor(), v1.Normalize(MEAN, STD)])


def thumbnail():
    return Image.open(io.BytesIO(JPEG)).convert("RGB").resize((20, 20))


def state_of_the_libraries():
    classes = [
        Image.Image,
        JpegImagePlugin.JpegImageFile,
        ImageEnhance.Color,
        v1.Compose,
        v2.Compose,
    ]
    modules = [Image, ImageOps, v1.functional, v1._functional_pil]
    return [
        {name: (value, getattr(value, "__code__", None)) for name, value in vars(each).items()}
        for each in classes + modules
    ]


def fail():
    raise LookupError(thumbnail())


def test_the_libraries_are_as_they_were_after_a_fetch_and_after_an_error():
    Scope(True).run(thumbnail)
    before = state_of_the_libraries()
    assert Scope(True).run(lambda: (thumbnail(), state_of_the_libraries())[1]) != before
    with pytest.raises(LookupError) as caught:
        Scope(True).run(fail)
    assert state_of_the_libraries() == before
    assert summary(caught.value.args[0]) == summary(thumbnail())


def test_an_image_that_the_dataset_keeps_is_plain_afterwards():
    kept = []
    Scope(True).run(lambda: kept.extend([thumbnail(), ImageEnhance.Contrast(thumbnail())]))
    assert summary(kept[0]) == summary(thumbnail())
    assert kept[1].enhance(0.5) == ImageEnhance.Contrast(thumbnail()).enhance(0.5)


def test_another_thread_finds_the_libraries_own_functions_and_can_use_a_lazy_image():
    def functions():
        return Image.Image.resize, ImageOps.equalize, v1.functional.to_tensor, v1.Compose.__call__

    def trainer(image):
        assert functions() == stock
        assert pickle.loads(pickle.dumps(stock)) == stock
        return summary(thumbnail()), summary(image.copy()), fast_paths.take()

    def fetch():
        image = thumbnail()
        assert pickle.loads(pickle.dumps(functions())) == stock
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(trainer, image).result()

    stock = functions()
    assert Scope(True).run(fetch) == (summary(thumbnail()), summary(thumbnail()), None)


def test_threads_may_enter_and_leave_in_any_order():
    def fetch(data):
        return EVALUATION(Image.open(io.BytesIO(data))), thumbnail()

    def load(data):
        scope = Scope(True)
        return [summary(scope.run(fetch, data)) for _ in range(30)]

    files = [encode(noise(50, 60, seed)) for seed in range(4)]
    expected = [[summary(fetch(data))] * 30 for data in files]
    load(files[0])
    before, interval = state_of_the_libraries(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(load, files)) == expected
    finally:
        sys.setswitchinterval(interval)
    assert state_of_the_libraries() == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_while_another_thread_fetches_can_fetch():
    inside, forked = threading.Event(), threading.Event()
    other = threading.Thread(
        target=Scope(True).run, args=(lambda: (thumbnail(), inside.set(), forked.wait()),)
    )
    other.start()
    inside.wait()
    if (child := os.fork()) == 0:
        os._exit(summary(Scope(True).run(thumbnail)) != summary(thumbnail()))
    forked.set()
    other.join()
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_a_dataset_forks_has_the_libraries_own_code():
    def fetch():
        thumbnail()
        if (child := os.fork()) == 0:
            fast_paths.take()
            os._exit(bool(thumbnail() and fast_paths.take()))
        return os.waitpid(child, 0)[1]

    assert Scope(True).run(fetch) == 0


def test_an_idle_scope_inside_another_keeps_its_own_setting():
    inner = Scope(False)
    inner.idling.left = 9
    counts = assert_unnoticed(lambda: (Image.new("L", (1, 1)), inner.run(thumbnail)))
    assert not fast_paths.report(counts)


def test_an_interrupt_while_the_hooks_go_in_leaves_the_ops_working():
    Scope(True).run(thumbnail)
    before = state_of_the_libraries()
    for number in 0, 5:
        with (
            mock.patch.object(hooks._CodeHook, "install", interrupting(number)),
            pytest.raises(KeyboardInterrupt),
        ):
            Scope("close" if number else True).run(thumbnail)
        assert state_of_the_libraries() == before
    assert "Image.resize" in ran(assert_unnoticed(thumbnail))


def interrupting(number):
    def install(hook):
        stock(hook)
        if next(calls) == number:
            raise KeyboardInterrupt

    stock, calls = hooks._CodeHook.install, itertools.count()
    return install


def test_torch_compile_does_not_trace_the_ops(unchecked):
    compiled = torch.compile(lambda image: v1.ToTensor()(image.resize((9, 9))), backend="eager")
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        found = Scope(True).run(lambda: compiled(thumbnail()))
    assert summary(found) == summary(v1.ToTensor()(thumbnail().resize((9, 9))))
    assert not [each for each in warned if "shmloader" in str(each.message)]
    assert "Image.resize" in ran(assert_unnoticed(thumbnail))


def test_a_function_that_the_user_has_replaced_is_called(monkeypatch):
    Scope(True).run(thumbnail)
    monkeypatch.setattr(Image.Image, "resize", lambda image, size: "mine")
    monkeypatch.setattr(ImageOps, "equalize", lambda image: image + " too")
    assert (
        Scope(True).run(lambda: (image := thumbnail(), ImageOps.equalize(image))[1]) == "mine too"
    )
    assert type(ImageOps) is ModuleType


def test_a_method_that_the_user_has_wrapped_is_called(monkeypatch):
    transform, boxes = v1.Compose([v1.RandomResizedCrop(9)]), []
    get_params = v1.RandomResizedCrop.get_params

    @functools.wraps(get_params)
    def note(*arguments):
        boxes.append(get_params(*arguments))
        return boxes[-1]

    assert "RandomResizedCrop" in ran(assert_unnoticed(lambda: transform(thumbnail())))
    monkeypatch.setattr(v1.RandomResizedCrop, "get_params", staticmethod(note))
    assert_unnoticed(lambda: transform(thumbnail()))
    assert len(boxes) == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_dataset_may_script_its_transform():
    def run():
        return torch.jit.script(v1.Normalize(MEAN, STD))(v1.ToTensor()(thumbnail()))

    assert summary(Scope(True).run(run)) == summary(run())


@pytest.fixture
def unchecked():
    def forget():
        for op in ops.OPS:
            op.forget()

    forget()
    yield
    forget()


def test_an_operation_that_differs_from_the_library_turns_itself_off(unchecked, monkeypatch):
    def wrong(pixels, steps, out, *others):
        apply(pixels, steps, out, *others)
        np.asarray(out).flat[0] += any(step[0] == "resize" for step in steps)

    def run():
        return thumbnail().transpose(0), EVALUATION(thumbnail())

    apply = _native.apply
    monkeypatch.setattr(_native, "apply", wrong)
    assert outcome(lambda: Scope(True).run(run)) == outcome(run)
    counts = fast_paths.take()
    assert ran(counts) >= {"Normalize", "CenterCrop"}
    differs = {step for step, reason in counts if reason == ops.DIFFERS}
    assert differs == {"Image.resize", "Resize"}


def test_a_crop_that_pads_by_nothing_drops_info_as_torchvision_does():
    assert_unnoticed(lambda: v1.Compose([v1.RandomCrop(9, padding=0)])(thumbnail()))


def test_a_step_that_draws_differently_turns_itself_off(unchecked, monkeypatch):
    def run():
        return v1.Compose([v1.RandomHorizontalFlip()])(thumbnail())

    monkeypatch.setattr(TorchDraws, "chance", lambda self, p: bool(torch.rand(2)[0] < p))
    assert outcome(lambda: Scope(True).run(run)) == outcome(run)
    assert ("RandomHorizontalFlip", ops.DIFFERS) in fast_paths.take()


def test_a_self_check_that_crashes_is_reported_as_that(unchecked, monkeypatch, caplog):
    monkeypatch.setattr("shmloader._adapters.pillow.examples._pixels", None)
    with caplog.at_level("INFO", "shmloader"):
        assert outcome(lambda: Scope(True).run(thumbnail)) == outcome(thumbnail)
    assert ("Image.resize", ops.CRASHED) in fast_paths.take()
    assert "self-check of Image.resize crashed" in caplog.text and "TypeError" in caplog.text


def test_the_self_checks_tell_a_fused_multiply_add_from_two_roundings(unchecked, monkeypatch):
    def blend(one, two, alpha):
        a, b = (np.asarray(Image.Image()._new(core), np.float32) for core in (one, two))
        alpha = np.float32(alpha)
        exact = (a + np.float64(alpha) * (b - a).astype(np.float64)).astype(np.float32)
        mixed = a + alpha * (b - a) if platform.machine() == "aarch64" else exact
        return Image.fromarray(mixed.clip(0, 255).astype(np.uint8)).im

    monkeypatch.setattr(Image.core, "blend", blend)
    monkeypatch.setattr(guards, "_is_from_a_library", lambda function: True)
    jitter = v1.Compose([v1.ColorJitter(contrast=0.4), v1.RandAugment()])
    Scope(True).run(lambda: [jitter(thumbnail()), ImageEnhance.Color(thumbnail())])
    differs = {step for step, reason in fast_paths.take() if reason == ops.DIFFERS}
    assert differs >= {"ColorJitter", "RandAugment", "ImageEnhance.Contrast", "ImageEnhance.Color"}


def test_an_adapter_that_cannot_load_costs_only_speed(monkeypatch):
    rows = [row._replace(ops="shmloader.missing") for row in libraries.table() if row.ops]
    monkeypatch.setattr("shmloader._accel.scope._with_ops", lambda: rows)
    assert ("PIL.Image", NOT_LOADED) in assert_unnoticed(lambda: EVALUATION(thumbnail()))


def test_the_installed_libraries_are_among_those_that_the_adapters_were_tested_with():
    for row in libraries.table():
        version = getattr(sys.modules.get(row.module.partition(".")[0]), "__version__", None)
        if version and row.ops:
            oldest, found, newest = (
                Version(each).release[:2] for each in (row.tested[0], version, row.tested[1])
            )
            assert oldest <= found <= newest, row.module


def test_what_counts_as_a_librarys_own():
    own = [(np.stack, "numpy"), (np.sqrt, "numpy"), (np.array, "numpy"), (torch.tensor, "torch")]
    own += [(torch.Tensor.float, "torch"), (Image.open, "PIL"), (v1.Resize, "torchvision")]
    for function, package in own:
        assert guards.is_own(function, package, function.__name__)
        assert not guards.is_own(function, "pandas") and not guards.is_own(function, package, "x")
        wrappers = [
            functools.wraps(function)(lambda: None),
            functools.partial(function),
            mock.Mock(wraps=function),
            contextlib.contextmanager(lambda: (yield))()(function),
        ]
        assert not any(guards.is_own(wrapper, package) for wrapper in wrappers)


def test_a_function_in_c_is_replaced_under_every_name_and_still_pickles(monkeypatch):
    script = ModuleType("training_script")
    script.root = held = math.cbrt
    monkeypatch.setitem(sys.modules, script.__name__, script)
    hook = hooks.hook_for(math.cbrt, "math:cbrt")
    hook.call = lambda number: "ours"
    hooks.acquire([hook], "test")
    try:
        taken = math.cbrt
        assert (taken(8), script.root(8), taken) == ("ours", "ours", held)
        assert (inspect.signature(taken), taken.__doc__) == (inspect.signature(held), held.__doc__)
        pickled = pickle.dumps([held, taken])
    finally:
        hooks.release([hook], "test")
    assert all(each is held for each in (math.cbrt, script.root, *pickle.loads(pickled)))


def test_every_check_passes_and_draws_from_no_global_generator(unchecked):
    def states():
        return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1:3][1]

    with Scope("close").enter():
        for make in RECIPES.values():
            make()(thumbnail())
        for op in ops.OPS:
            op.forget()
        before = states()
        assert not [op.name for op in list(ops.OPS) if not op.usable()]
        assert states() == before


def test_a_scope_that_gains_nothing_is_rarely_entered_and_wakes_up_again():
    scope, stock = Scope(True), Image.Image.__init__.__code__
    watched = sum(
        scope.run(lambda: Image.Image.__init__.__code__ is not stock) for _ in range(10_000)
    )
    assert 0 < watched < 25
    fast_paths.take()
    for _ in range(1030):
        scope.run(lambda: scope.idling.left or thumbnail().resize((300, 300)))
    assert "Image.resize" in ran(fast_paths.take()) and not scope.idling.left


@pytest.mark.parametrize(
    "fetch",
    [
        lambda: Image.open(io.BytesIO(JPEG)).histogram(),
        lambda: ImageEnhance.Brightness(Image.new("RGB", (32, 32))).enhance(2),
    ],
    ids=["decoded whole", "tiny"],
)
def test_a_scope_goes_idle_where_pillow_is_as_fast(fetch):
    scope = Scope(True)
    for _ in range(4):
        scope.run(fetch)
    assert scope.idling.left


def test_native_false_turns_fuse_off_too(monkeypatch):
    assert assert_unnoticed(lambda: (thumbnail(), fuse(EVALUATION)(JPEG)), native=False) == {}
    expected = fuse(EVALUATION)(JPEG)
    assert fast_paths.take()
    monkeypatch.setenv("SHMLOADER_NATIVE", "0")
    assert torch.equal(fuse(EVALUATION)(JPEG), expected) and not fast_paths.take()


def test_nothing_is_imported_until_a_dataset_makes_an_image():
    script = """if True:
        import sys, shmloader
        heavy = "torch", "PIL.JpegImagePlugin", "shmloader._image.view"
        def loaded(): return [name for name in heavy if name in sys.modules]
        print(loaded())
        from PIL import Image
        list(shmloader.Loader(range(8), 2))
        print(loaded())
        class Images(list):
            def __getitem__(self, index): return Image.new("L", (4, 4)).resize((300, 300)).tobytes()
        list(loader := shmloader.Loader(Images(range(8)), 2))
        print(loaded(), loader.stats()["fast_paths"]["Image.resize"]["ran"])
    """
    lines = subprocess.check_output(
        [sys.executable, "-c", script], cwd=ROOT, text=True
    ).splitlines()
    assert lines == ["[]", "[]", "['PIL.JpegImagePlugin', 'shmloader._image.view'] 8"]
