"""carry-libraries.py WHEEL FOLDER: writes the wheel there with its libraries and their licences.

auditwheel would only rename the libraries' files. A process in which torch, pyarrow or Python has
made another OpenSSL, libcurl or libstdc++ global would then call into both copies. So their symbols
are renamed too, and auditwheel only checks the result and gives it its tag.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from importlib.metadata import distribution
from pathlib import Path

TOOLCHAIN = Path(os.environ["HEADRACE_TOOLCHAIN"])
OF_THE_SYSTEM = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|gcc_s)\.so|ld-linux)")
# libarchive's other formats and filters, and 35 MB for the names of cookies' domains.
NEVER_CALLED = re.compile(r"lib(xml2|lzo2|lz4|bz2|lzma|icuuc)\.so")
LIBGCC = "libgcc_s.so.1"
HEADER_ONLY = {"cli11", "libboost-headers", "nlohmann_json"}


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def needed(binary: Path) -> list[str]:
    names = run("patchelf", "--print-needed", binary).split()
    return [name for name in names if not OF_THE_SYSTEM.match(name)]


def symbols(binary: Path, which: str) -> dict[str, str]:
    """The "defined" or "undefined" dynamic symbols, each with its version or ""."""
    rows = (line.split() for line in run("nm", "-DP", f"--{which}-only", binary).splitlines())
    parts = (name.partition("@") for name, kind, *_ in rows if kind != "A")
    return {name: version.lstrip("@") for name, _, version in parts}


def write_stand_in(library: Path, wanted: dict[str, str], scratch: Path) -> None:
    """A library with only those symbols, which would end the process if called."""
    by_version = defaultdict(list)
    for name, version in wanted.items():
        by_version[version].append(f"{name};")
    by_version.pop("", None)
    source, script = scratch / "stand_in.c", scratch / "stand_in.map"
    source.write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in wanted))
    nodes = [f"{version} {{ {' '.join(names)} }};" for version, names in by_version.items()]
    script.write_text("\n".join(nodes) or "{ global: *; };")
    run(
        "gcc", "-shared", "-nostdlib", "-s", f"-Wl,--version-script={script}", source, "-o", library
    )


def copy_libraries(ours: list[Path], folder: Path, scratch: Path) -> list[str]:
    """Copies all that our binaries load into `folder`. Returns the names of the real ones."""
    folder.mkdir()
    binaries, left_out = list(ours), set()
    for binary in binaries:
        for name in needed(binary):
            if NEVER_CALLED.match(name):
                left_out.add(name)
            elif folder / name not in binaries:
                run("strip", "--strip-unneeded", TOOLCHAIN / "lib" / name, "-o", folder / name)
                binaries.append(folder / name)
    used = {name: v for binary in binaries for name, v in symbols(binary, "undefined").items()}
    for name in left_out:
        offered = symbols(TOOLCHAIN / "lib" / name, "defined")
        write_stand_in(folder / name, {s: used[s] for s in offered if s in used}, scratch)
    return [binary.name for binary in binaries[len(ours) :]]


def rewrite_strings(binary: Path) -> None:
    # The libraries would look for settings and certificates where the toolchain was, and on
    # another machine anyone might own that folder. Only root can write below /usr.
    prefix = os.fsencode(TOOLCHAIN)
    data = binary.read_bytes().replace(prefix, b"/usr".ljust(len(prefix), b"/"))
    # These versions are now those of our libstdc++, not a demand on the system's.
    versions = rb"\0(GLIBCXX_3|CXXABI_(1|TM|FLOAT))"
    binary.write_bytes(re.sub(versions, lambda found: found[0].lower(), data))


def rename_symbols(shared: list[Path], users: list[Path], scratch: Path) -> None:
    names = {name for binary in shared for name in symbols(binary, "defined")} - {"PyInit__core"}
    renames = scratch / "renames"
    renames.write_text("".join(f"{name} headrace_{name}\n" for name in sorted(names)))
    for binary in users:
        run("patchelf", "--rename-dynamic-symbols", renames, binary)


def give_highway_a_libgcc(folder: Path, scratch: Path) -> None:
    """It needs the 16-bit floats of GCC 12. All else must unwind through the system's libgcc."""
    (highway,) = folder.glob("headrace-libhwy.so*")
    own = folder / f"headrace-{LIBGCC}"
    run("strip", "--strip-unneeded", TOOLCHAIN / "lib" / LIBGCC, "-o", own)
    rename_symbols([own], [own, highway], scratch)
    run("patchelf", "--set-soname", own.name, own)
    run("patchelf", "--replace-needed", LIBGCC, own.name, highway)
    for binary in (own, highway):
        binary.write_bytes(binary.read_bytes().replace(b"\0GCC_12.", b"\0gcc_12."))


def make_private(ours: list[Path], folder: Path, scratch: Path) -> None:
    """Gives the libraries and all of their symbols names that nothing else in a process has."""
    libraries = sorted(folder.iterdir())
    # The module offers the standard library's templates that it has instantiated.
    shared = libraries + [binary for binary in ours if binary.suffix == ".so"]
    rename_symbols(shared, ours + libraries, scratch)
    for binary in ours + libraries:
        rewrite_strings(binary)
        for name in needed(binary):
            run("patchelf", "--replace-needed", name, f"headrace-{name}", binary)
        # Unlike a RUNPATH, an RPATH comes before LD_LIBRARY_PATH.
        path = f"$ORIGIN/{os.path.relpath(folder, binary.parent)}"
        run("patchelf", "--force-rpath", "--set-rpath", path, binary)
    for library in libraries:
        run("patchelf", "--set-soname", f"headrace-{library.name}", library)
        library.rename(folder / f"headrace-{library.name}")


def copy_licences(libraries: list[str], folder: Path) -> None:
    paths = {f"lib/{name}" for name in libraries}
    listed = []
    for record in sorted(TOOLCHAIN.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in HEADER_ONLY and paths.isdisjoint(package["files"]):
            continue
        paths -= set(package["files"])
        texts = [
            TOOLCHAIN / name for name in package["files"] if name.startswith("share/licenses/")
        ]
        texts += filter(Path.is_file, Path(package["link"]["source"]).glob("info/licenses/**/*"))
        if not texts:
            sys.exit(f"No licence of {package['name']} is left; remove {TOOLCHAIN} and try again.")
        (folder / package["name"]).mkdir()
        for text in texts:
            shutil.copy(text, folder / package["name"])
        listed.append(f"{package['name']} {package['version']}: {package['license']}\n")
    if paths:
        sys.exit(f"No package of the toolchain holds {', '.join(paths)}.")
    nanobind = distribution("nanobind")
    (folder / "nanobind").mkdir()
    for text in nanobind.files or []:
        if text.name == "LICENSE":
            shutil.copy(text.locate(), folder / "nanobind" / f"{text.parent.name}.txt")
    listed.append(f"nanobind {nanobind.version}: BSD-3-Clause\n")
    (folder / "THIRD_PARTY.txt").write_text(
        "This wheel carries these, as conda-forge built them but with renamed symbols.\n"
        "The recipes at https://github.com/conda-forge name their sources.\n\n" + "".join(listed)
    )


def main(wheel: str, destination: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run("wheel", "unpack", "--dest", scratch / "unpacked", wheel)
        (root,) = (scratch / "unpacked").iterdir()
        ours = [*root.glob("headrace/*.so"), root / "headrace/bin/headrace"]
        libraries = copy_libraries(ours, root / "headrace.libs", scratch)
        make_private(ours, root / "headrace.libs", scratch)
        give_highway_a_libgcc(root / "headrace.libs", scratch)
        copy_licences([*libraries, LIBGCC], next(root.glob("*.dist-info/licenses")))
        run("wheel", "pack", "--dest-dir", scratch, root)
        tag = f"manylinux_2_28_{platform.machine()}"
        packed = next(scratch.glob("*.whl"))
        run(
            "auditwheel", "repair", "--plat", tag, "--only-plat", "--wheel-dir", destination, packed
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
