"""How the library gets under a program, and what it leaves alone."""

import re
import subprocess

import pytest

from harness.stage import PYTHON

FILE = "/sys/class/infiniband/uhca0/node_type"
LINK = "/dev/infiniband/uverbs0"

# Each interposed call that takes a path, with arguments in which `path` is one to try.
PATH_CALLS = {
    "open open64 __open_2 __open64_2 access eaccess euidaccess": "path, 0",
    "openat openat64 __openat_2 __openat64_2 faccessat": "AT_FDCWD, path, 0, 0",
    "fopen fopen64": "path, b'r'",
    "freopen freopen64": "path, b'r', c_void_p(call('fopen', b'/dev/null', b'r'))",
    "stat stat64 lstat lstat64 realpath": "path, buffer",
    "__xstat __xstat64 __lxstat __lxstat64": "1, path, buffer",
    "fstatat fstatat64": "AT_FDCWD, path, buffer, 0",
    "__fxstatat __fxstatat64": "1, AT_FDCWD, path, buffer, 0",
    "statx": "AT_FDCWD, path, 0, 0, buffer",
    "getxattr lgetxattr": "path, b'user.none', buffer, size",
    "listxattr llistxattr readlink __realpath_chk": "path, buffer, size",
    "__readlink_chk": "path, buffer, size, size",
    "readlinkat __readlinkat_chk": "AT_FDCWD, path, buffer, size, size",
    "opendir chdir canonicalize_file_name": "path",
    "scandir scandir64": "path, buffer, None, None",
    "scandirat scandirat64": "AT_FDCWD, path, buffer, None, None",
}
# The interposed calls that take no path to redirect.
OTHER_CALLS = {"dlopen", "write", "fstat", "fstat64", "__fxstat", "__fxstat64", "close", "dup2",
               "dup3", "close_range", "closefrom", "read", "__read_chk", "ioctl"}


def path_calls():
    return {name: arguments for names, arguments in PATH_CALLS.items() for name in names.split()}


def exports(library):
    """Each defined symbol's default version, or None. Those with only old versions count too."""
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    symbols = {}
    for kind, name, at, version in re.findall(r" (\w) ([^@\n]+)(@*)(.*)", listing):
        if kind != "A" and (at != "@" or name not in symbols):
            symbols[name] = version or None
    return symbols


def build(host, name, source, *flags):
    output = host.directory / name
    output.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-x", "c", "-", "-x", "none", "-o", output, *flags], input=source,
                   text=True, check=True)
    for path in output.parent, output:
        path.chmod(0o755)
    return output


def test_exports_are_the_public_verbs_and_the_interposed_calls(stage):
    path = subprocess.check_output(["cc", "-print-file-name=libibverbs.so"], text=True).strip()
    public = {name: version for name, version in exports(path).items() if "PRIVATE" not in version}
    ours = exports(stage.bin / "libuhca.so")
    assert len(public) >= 75
    assert {name: ours.get(name) for name in public} == public

    unversioned = {name for name, version in ours.items() if not version}
    assert unversioned == {*path_calls(), *OTHER_CALLS, "ibv_query_gid_type"}
    newer = {ours[name] for name in ours.keys() - public.keys() - unversioned}
    assert newer <= {f"IBVERBS_1.{minor}" for minor in range(15, 19)}


def test_the_library_needs_only_libc(stage):
    dynamic = subprocess.check_output(["readelf", "-d", stage.bin / "libuhca.so"], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert [name for name in needed if not re.match(r"ld-linux|lib\w+san\.", name)] == ["libc.so.6"]


def try_path_calls(run, path):
    """The errno after each call. It is EDOM before."""
    script = f"""if True:
        from ctypes import *
        libc = CDLL(None, use_errno=True)
        AT_FDCWD, path, buffer, size = -100, {path!r}, create_string_buffer(4096), c_size_t(4096)
        def call(name, *arguments):
            getattr(libc, name).restype = c_void_p
            set_errno(33)
            return getattr(libc, name)(*arguments)
        for name, arguments in {path_calls()!r}.items():
            call(name, *eval(arguments + ","))
            print(name, get_errno())"""
    return dict(line.split() for line in run(PYTHON, "-c", script).stdout.splitlines())


@pytest.mark.parametrize("redirected, ordinary", [
    (FILE, "file"), ("/sys//class/infiniband/", "directory"), (LINK, "link"),
    ("/sys/class/infiniband/none", "none"), ("/dev/infinibandit", "none"),
])
def test_every_call_treats_the_tree_as_it_treats_ordinary_files(host, redirected, ordinary):
    host.run_plain("sh", "-c", "touch file; mkdir directory; ln -s /dev/null link")
    expected = try_path_calls(host.run, bytes(host.directory / ordinary))
    assert expected.keys() == path_calls().keys()
    assert try_path_calls(host.run, redirected.encode()) == expected
    # 33 is EDOM, so a call that succeeded has left errno alone.
    assert expected["open"] == expected["stat"] == ("2" if ordinary == "none" else "33")


def test_other_paths_start_nothing(host):
    host.run("bash", "-c", "umask 0; ls -l /sys/class /dev; echo >made")
    assert (host.directory / "made").stat().st_mode & 0o777 == 0o666
    assert not list(host.runtime_directory.iterdir())


def test_calls_work_before_constructors_and_with_a_null_path(host):
    program = build(host, "early", f"""
        #include <errno.h>
        #include <fcntl.h>
        #include <unistd.h>
        static int failed = 1;
        static void early(void) {{
            const char *volatile none = 0;
            failed = open("/dev/null", O_RDONLY) < 0 || access(none, F_OK) == 0 || errno != EFAULT;
        }}
        __attribute__((section(".preinit_array"), used)) static void (*hook)(void) = early;
        int main(void) {{ return failed || open("{FILE}", O_RDONLY) < 0; }}""")
    host.run(program)


@pytest.mark.parametrize("name", ["libibverbs.so", "libibverbs.so.1", "/opt/lib/libibverbs.so.1"])
def test_dlopen_and_dlvsym_as_nccl_does_them(host, name):
    program = build(host, "loader", """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        int main(int argc, char **argv) {
            void *verbs = dlopen(argv[1], RTLD_NOW);
            void **(*list)(int *) = dlvsym(verbs, "ibv_get_device_list", "IBVERBS_1.1");
            char *(*name)(void *) = dlvsym(verbs, "ibv_get_device_name", "IBVERBS_1.1");
            puts(name(list(NULL)[0]));
            return !verbs || !dlvsym(verbs, "ibv_query_ece", "IBVERBS_1.10") || dlclose(verbs);
        }""")
    assert host.run(program, name).stdout == "uhca0\n"


def test_dlopen_still_searches_the_callers_runpath(host):
    build(host, "plugins/libplugin.so", "int plugin;", "-shared", "-fPIC")
    program = build(host, "loader", """
        #include <dlfcn.h>
        int main(void) { return !dlopen("libplugin.so", RTLD_NOW) || !dlopen(0, RTLD_NOW); }""",
                    "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
    host.run(program)


def test_a_program_built_with_asan_starts(host):
    program = build(host, "sanitized", f"""
        #include <infiniband/verbs.h>
        #include <stdio.h>
        int main(void) {{
            struct ibv_device **list = ibv_get_device_list(NULL);
            puts(ibv_get_device_name(list[0]));
            ibv_free_device_list(list);
            return fclose(fopen("{FILE}", "r"));
        }}""", "-fsanitize=address", "-libverbs")
    assert host.run(program).stdout == "uhca0\n"


def test_helpers_answer_as_those_of_libibverbs_do(host):
    script = """if True:
        from ctypes import *
        import random
        verbs = CDLL("libibverbs.so.1")
        for kind, count in ("node_type", 9), ("port_state", 8), ("event_type", 20), \\
                ("wc_status", 26):
            name = getattr(verbs, f"ibv_{kind}_str")
            name.restype = c_char_p
            print([name(value) for value in range(-1, count)])
        for rate in range(-1, 25):
            mult, mbps = verbs.ibv_rate_to_mult(rate), verbs.ibv_rate_to_mbps(rate)
            print(mult, mbps, verbs.mult_to_ibv_rate(mult), verbs.mbps_to_ibv_rate(mbps))
        for copy in "ah_attr_from", "qp_attr_from", "path_rec_from", "path_rec_to":
            to = create_string_buffer(256)
            getattr(verbs, f"ibv_copy_{copy}_kern")(to, random.Random(1).randbytes(256))
            print(to.raw.hex())
        text = create_string_buffer(16)
        for size in 16, 6, 5:
            length = verbs.ibv_read_sysfs_file(b".", b"text", text, c_size_t(size))
            print(length, length >= 0 and text.value)"""
    host.run_plain("sh", "-c", "echo hello >text")
    assert host.run(PYTHON, "-c", script).stdout == host.run_plain(PYTHON, "-c", script).stdout
