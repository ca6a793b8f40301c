"""The bridge to XLA: its declarations, malformed calls, and a jaxlib that it does not suit."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

jax = pytest.importorskip("jax")

BRIDGE = Path(__file__).parents[3] / "host" / "bridges" / "xla"
START = "struct_size extension_start"
# Each row has our struct, XLA's, and the fields that we use. XLA's name follows an `=`.
STRUCTS = [
    ("Extension", "Extension_Base", "struct_size type next"),
    ("Version", "Api_Version", f"{START} major_version minor_version"),
    ("Metadata", "Metadata", "struct_size api_version traits"),
    ("MetadataExtension", "Metadata_Extension", "extension_base metadata"),
    ("Buffer", "Buffer", f"{START} dtype data rank dims"),
    ("String", "ByteSpan", "ptr len"),
    ("Array", "Array", "dtype size data"),
    ("Buffers", "Args", f"{START} size types buffers=args"),
    ("Buffers", "Rets", f"{START} size types buffers=rets"),
    ("Attrs", "Attrs", f"{START} size types names attrs"),
    ("ErrorArgs", "Error_Create_Args", f"{START} message errc"),
    ("StreamArgs", "Stream_Get_Args", f"{START} ctx stream"),
    ("DeviceArgs", "DeviceOrdinal_Get_Args", f"{START} ctx device_ordinal"),
    ("Api", "Api", "struct_size create_error=XLA_FFI_Error_Create get_stream=XLA_FFI_Stream_Get"),
    ("DestroyArgs", "Error_Destroy_Args", f"{START} error"),
    ("AllocateArgs", "DeviceMemory_Allocate_Args", f"{START} ctx size alignment data"),
    ("FreeArgs", "DeviceMemory_Free_Args", f"{START} ctx size data"),
    ("Api", "Api", "destroy_error=XLA_FFI_Error_Destroy allocate=XLA_FFI_DeviceMemory_Allocate"),
    ("Api", "Api", "deallocate=XLA_FFI_DeviceMemory_Free"),
    ("Api", "Api", "get_device=XLA_FFI_DeviceOrdinal_Get"),
    ("Frame", "CallFrame", f"{START} api ctx stage args rets attrs"),
]
DTYPES = "PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 BF16 F32 F64 C64 C128"
CODES = "UNKNOWN INVALID_ARGUMENT NOT_FOUND RESOURCE_EXHAUSTED UNIMPLEMENTED"
CONSTANTS = [
    *((name, f"DataType_{name}") for name in DTYPES.split()),
    *((name, f"Error_Code_{name}") for name in CODES.split()),
    *((f"ATTR_{name}", f"AttrType_{name}") for name in ("ARRAY", "STRING")),
    *(("BUFFER", f"{side}Type_BUFFER") for side in ("Arg", "Ret")),
    ("EXTENSION_METADATA", "Extension_Metadata"),
    ("MAJOR", "API_MAJOR"),
]


def test_our_declarations_agree_with_the_header():
    facts = [f"(int)XLA_{ours} == (int)XLA_FFI_{theirs}" for ours, theirs in CONSTANTS]
    facts.append("XLA_MINOR <= XLA_FFI_API_MINOR")
    for ours, theirs, fields in STRUCTS:
        for field in fields.split():
            sides = (f"Xla{ours}", field.split("=")[0]), (f"XLA_FFI_{theirs}", field.split("=")[-1])
            facts.append(" == ".join(f"offsetof({kind}, {name})" for kind, name in sides))
            facts.append(" == ".join(f"sizeof((({kind} *)0)->{name})" for kind, name in sides))
    source = '#include "ffi.h"\n#include <xla/ffi/api/c_api.h>\n'
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    words = ["cc", "-fsyntax-only", f"-I{BRIDGE}", f"-I{jax.ffi.include_dir()}", "-xc", "-"]
    subprocess.run(words, input=source, text=True, check=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "../sparse.transpose 1.0.0 dense->dense"}, "malformed"),
        ({"name": "absent.transpose 1.0.0 dense->dense"}, "absent"),
        ({"name": "sparse.transpose 1.0.0 dense->dense size=1"}, "size"),
        ({"name": "sparse.clip 1.0.0 dense->dense min=0"}, r"compiled as float32\[3,2\]"),
        ({"complaint": "{}"}, "rows of int32 or int64"),
        ({"kinds": 7}, "needs the attributes"),
        ({"kinds": ".."}, "too few"),
        ({"kinds": "k"}, "two uint32"),
        ({"kinds": "w"}, "only int32"),
        ({"kinds": "d"}, "lacks the bytes"),
        ({"kinds": "?"}, "unknown kind"),
        ({"counts": np.int32([0, -1])}, "one int32"),
        ({"counts": np.int32([-1, 2**31 - 1])}, "one int32"),
    ],
)
def test_a_malformed_call_is_an_error(change, message):
    pytest.importorskip("opdock.jax")
    call = jax.ffi.ffi_call("opdock", jax.ShapeDtypeStruct((3, 2), "float32"))
    x = np.arange(6, dtype="float32").reshape(2, 3)
    sound = {
        "name": "sparse.transpose 1.0.0 dense->dense",
        "kinds": ".",
        "counts": np.int32([-1, -1]),
    }
    np.testing.assert_array_equal(call(x, **sound), x.T)
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        call(x, **sound | change).block_until_ready()


def test_a_message_that_is_not_utf8_arrives(stranger, x64):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"refuse: .*no caf today"):
        jax.jit(stranger.refuse)(np.ones(2)).block_until_ready()


def test_a_jaxlib_that_refuses_the_bridge_goes_on_working(script, tmp_path):
    handler = """
        #include "ffi.h"
        XlaError *handler(XlaFrame *frame) {
            XlaMetadata *metadata = ((XlaMetadataExtension *)frame->extension_start)->metadata;
            metadata->api_version = (XlaVersion){sizeof(XlaVersion), 0, XLA_MAJOR + 9, XLA_MINOR};
            return 0;
        }
    """
    words = ["cc", "-shared", "-fPIC", f"-I{BRIDGE}", "-xc", "-", "-o", tmp_path / "later.so"]
    subprocess.run(words, input=handler, text=True, check=True)
    source = """
        import ctypes, sys, jax, numpy as np, opdock
        capsule = jax.ffi.pycapsule(ctypes.CDLL(sys.argv[1]).handler)
        opdock._native.flat_attach_xla = lambda path: (capsule, capsule)
        x = np.ones((1, 1), "float32")
        for _ in range(2):
            try:
                jax.jit(opdock.load("sparse").transpose)(x)
            except opdock.Error as error:
                print(str(error)[:38])
        print(jax.jit(lambda x: x + 1)(x))
    """
    refusal = "opdock's bridge does not suit jaxlib 0\n"
    assert script(source, tmp_path / "later.so") == 2 * refusal + "[[2.]]\n"
