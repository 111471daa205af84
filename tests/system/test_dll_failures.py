import pytest

from kerasrl.errors import KerasRLError
from kerasrl.system.windows import explaining_dll_failures


@pytest.mark.parametrize(
    "message",
    [
        "DLL load failed while importing onnx_cpp2py_export: The module could not be found.",
        "Traceback:\nImportError: DLL load failed while importing _pywrap: Échec.\n\nSee the guide",
        "Could not find the DLL(s) 'msvcp140_1.dll'. TensorFlow requires them.",
    ],
)
def test_a_library_that_windows_cannot_load_names_the_runtime(message):
    with (
        pytest.raises(KerasRLError, match=r"DLL.*Visual C\+\+.*vc_redist") as caught,
        explaining_dll_failures(),
        explaining_dll_failures(),
    ):
        raise ImportError(message)
    assert isinstance(caught.value, ImportError)
    assert str(caught.value).count("Windows could not load") == 1
    assert "\n" not in str(caught.value)


def test_a_missing_module_is_left_as_it_is():
    with pytest.raises(ModuleNotFoundError), explaining_dll_failures():
        __import__("a_module_that_is_not_installed")
