"""Builds kernels with g++ and the sanitizers, and runs them in host_device.cpp's process."""

import contextlib
import ctypes
import functools
import hashlib
import os
import shutil
import struct
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import pytest

from tests.support import ROOT

HERE = Path(__file__).parent
SCHEDULER = HERE / "host_device.cpp"
BUILDS = ROOT / ".pytest_cache" / "d" / "cuda-on-host"
FLAGS = ("-std=c++17", "-O2", "-g1", "-U_FORTIFY_SOURCE", f"-I{HERE}")
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
LIBRARY = ("-shared", "-Wl,-Bsymbolic")
ALLOCATE, RELEASE, WRITE, READ, LOAD, LAUNCH = range(6)


class KernelFault(Exception):
    """The compiler, a sanitizer or the shim rejected a kernel."""


@functools.cache
def toolchain():
    """All that a build depends on, apart from its source and options."""
    if not shutil.which("g++"):
        pytest.skip("running the CUDA kernels on the host needs g++")
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True)
    if not os.path.isabs(runtime):
        pytest.skip("running the CUDA kernels on the host needs g++'s AddressSanitizer")
    return subprocess.check_output(["g++", "--version"], text=True) + (HERE / "shim.h").read_text()


def build(source, compile_options, link_options):
    """The path of the binary, which is kept under a hash of all that went into it."""
    compile_options = [*FLAGS, *compile_options]
    key = repr((toolchain(), source, compile_options, link_options))
    binary = BUILDS / hashlib.sha256(key.encode()).hexdigest()[:24]
    if not binary.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            for command in (
                ["g++", *compile_options, "-fPIC", "-c", "-xc++", "-", "-o", "part.o"],
                ["g++", "part.o", *link_options, "-o", "whole"],
            ):
                run = subprocess.run(
                    command, input=source, cwd=folder, capture_output=True, text=True
                )
                if run.returncode:
                    raise KernelFault(run.stderr)
            os.replace(Path(folder) / "whole", binary)
    return binary


def layout_checks(name, dtype):
    """C++ that compiles only if struct `name` has the fields of `dtype`, and no others."""
    every_field = f"inline void unpack({name} whole) {{ auto [{', '.join(dtype.names)}] = whole; }}"
    checks = [f"sizeof({name}) == {dtype.itemsize}"]
    for field, (kind, offset) in dtype.fields.items():
        checks += [
            f"offsetof({name}, {field}) == {offset}",
            f"sizeof({name}::{field}) == {kind.itemsize}",
            f"shim::kind_of<decltype({name}::{field})> == '{kind.kind.replace('u', 'p')}'",
        ]
    assertions = (f'static_assert({check}, "{name} differs in NumPy");' for check in checks)
    return "\n".join([every_field, *assertions, ""])


def build_kernel(source, options, name, structs):
    """`structs` maps the names of C++ structs to the NumPy types that are passed as them."""
    checks = "".join(layout_checks(*item) for item in structs.items())
    glue = (
        f'#include "shim.h"\n{source}\n#line 1 "glue"\n{checks}'
        f"static void (*const kernel)(Job) = {name};\n"
        'extern "C" void run_kernel(const void* job) { kernel(*static_cast<const Job*>(job)); }\n'
    )
    # Each library must keep its own copy of the inline functions, and of their shared arrays.
    return build(glue, [*SANITIZERS, "-fno-gnu-unique", *options], [*SANITIZERS, *LIBRARY])


class HostDevice:
    """Addresses mean nothing outside its process, as with a GPU. A fault ends it for good."""

    def __init__(self):
        # The scheduler itself is not instrumented; linking the sanitizers' runtime is enough.
        program = build(SCHEDULER.read_text(), [], [*SANITIZERS, "-rdynamic", "-ldl"])
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
        self._process = subprocess.Popen(
            [program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            # Fibers confuse the fake stacks that find a use after return.
            env=os.environ | {"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"},
        )
        self._lock = threading.Lock()
        self._released = []
        weakref.finalize(self, _stop, self._process, self._errors)

    @property
    def alive(self):
        return self._process.poll() is None

    def allocate(self, size):
        return self._ask_address(ALLOCATE, 0, size)

    def release(self, address, size):
        """Waits for the next request: the garbage collector may call this in the middle of one."""
        self._released.append((address, size))

    def write(self, address, data):
        self._ask(WRITE, address, len(data), payload=data)

    def read(self, address, size):
        return self._ask(READ, address, size, reply_size=size)

    def load(self, source, options, name, structs):
        path = os.fsencode(build_kernel(source, options, name, structs)) + b"\0"
        return self._ask_address(LOAD, 0, len(path), payload=path)

    def launch(self, kernel, blocks, threads, argument, reverse, flush_subnormals):
        fields = kernel, len(argument), blocks, threads, reverse, flush_subnormals
        self._ask_address(LAUNCH, *fields, payload=argument)

    def _ask_address(self, *fields, payload=b""):
        return struct.unpack("Q", self._ask(*fields, payload=payload, reply_size=8))[0]

    def _ask(self, *fields, payload=b"", reply_size=0):
        with self._lock, contextlib.suppress(BrokenPipeError):
            while self._released:
                self._send(RELEASE, *self._released.pop())
            self._send(*fields)
            self._process.stdin.write(payload)
            self._process.stdin.flush()
            reply = self._process.stdout.read(reply_size)
            if len(reply) == reply_size:
                return reply
        self._process.wait()
        self._errors.seek(0)
        raise KernelFault(self._errors.read().decode(errors="replace"))

    def _send(self, *fields):
        self._process.stdin.write(struct.pack("7Q", *fields, *[0] * (7 - len(fields))))


class SharedDevice:
    """Runs kernels in this process, with no sanitizer, so that they can use torch's CPU tensors."""

    alive = True

    def __init__(self):
        self._blocks = {}

    def allocate(self, size):
        block = ctypes.create_string_buffer(b"\xff" * size, size)
        self._blocks[ctypes.addressof(block)] = block
        return ctypes.addressof(block)

    def release(self, address, size):
        self._blocks.pop(address, None)

    def write(self, address, data):
        ctypes.memmove(address, data, len(data))

    def read(self, address, size):
        return ctypes.string_at(address, size)

    def load(self, source, options, name, structs):
        glue = f"""{SCHEDULER.read_text()}\n{source}
            extern "C" void launch(unsigned blocks, unsigned threads, const void* job) {{
              static const bool started = (shim::start_fibers(), true);
              shim::kernel = [](const void* job) {{ {name}(*static_cast<const Job*>(job)); }};
              shim::argument = job;
              shim::launch(blocks, threads);
            }}"""
        return ctypes.CDLL(build(glue, ["-O0", "-fno-gnu-unique", *options], LIBRARY)).launch

    def launch(self, kernel, blocks, threads, argument, reverse, flush_subnormals):
        kernel(blocks, threads, argument)


def _stop(process, errors):
    process.kill()
    process.wait()
    for stream in (process.stdin, process.stdout, errors):
        with contextlib.suppress(BrokenPipeError):
            stream.close()
