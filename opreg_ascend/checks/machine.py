"""Where Ascend's software lies on a machine, and the lines that set it up."""

from __future__ import annotations

import os
import platform
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from opreg_core import Finding
from opreg_core.doctor import probes
from opreg_core.doctor.system import UNREADABLE, first_file, matching, package_folder, read_setting

CANN_HOME, OPP_PATH, ATB_HOME = "ASCEND_HOME_PATH", "ASCEND_OPP_PATH", "ATB_HOME_PATH"
CANN_INFO = "ascend_toolkit_install.info"


def path_in(variable: str) -> Path | None:
    return Path(os.environ[variable]) if os.environ.get(variable) else None


def wanted_abi() -> int | None:
    facts = probes.torch_facts()
    return None if facts is None else int(facts.cxx11_abi)


@dataclass(frozen=True)
class Machine:
    """`root` stands for "/". The rest comes from the environment."""

    root: Path = Path("/")

    @property
    def system_folder(self) -> Path:
        return self.root / "usr/local/Ascend"

    @property
    def user_folder(self) -> Path:
        return Path(os.path.expanduser("~/Ascend"))

    @property
    def has_torch_npu(self) -> bool:
        return package_folder("torch_npu") is not None

    @property
    def has_ascend(self) -> bool:
        cann, nnal = path_in(CANN_HOME) or self.cann_script, path_in(ATB_HOME) or self.nnal_script
        return bool(self.has_torch_npu or cann or nnal or self.has_driver or self.device_nodes)

    @property
    def cann_script(self) -> Path | None:
        """The script of the install that is in use, or else of the first one found."""
        home = path_in(CANN_HOME)
        system, user = self.system_folder, self.user_folder
        usual = [system / "ascend-toolkit", system / "cann", user / "ascend-toolkit", user / "cann"]
        return first_file(folder / "set_env.sh" for folder in ([home, home.parent] if home else []) + usual)

    @property
    def nnal_script(self) -> Path | None:
        home = path_in(ATB_HOME)
        system, user = self.system_folder, self.user_folder
        usual = [system / "nnal/atb", system / "atb", user / "atb", user / "nnal/atb"]
        in_use = list(home.parents)[2:3] if home else []
        return first_file(folder / "set_env.sh" for folder in in_use + usual)

    @property
    def cann_info(self) -> Path | None:
        """The file that names CANN's version. It may be unreadable."""
        home, script = path_in(CANN_HOME), self.cann_script
        homes = [home] if home else [script.parent / "latest", script.parent] if script else []
        found = [
            folder / CANN_INFO
            for home in homes
            for folder in [home / f"{platform.machine()}-linux", *matching(home, "*-linux")]
        ]
        return next(filter(os.path.lexists, found), None)

    @property
    def cann_version(self) -> str | None:
        info = self.cann_info
        return read_setting(info, "version") if info else None

    @property
    def nnal_version(self) -> str | None:
        """The name of the folder that `latest` links to."""
        home, script = path_in(ATB_HOME), self.nnal_script
        folder = home.parent.parent if home else script.parent / "latest" if script else None
        name = os.path.basename(os.path.realpath(folder)) if folder and os.path.isdir(folder) else ""
        return name if re.match(r"\d+\.\d", name) else None

    @property
    def driver_info(self) -> Path:
        return self.system_folder / "driver/version.info"

    @property
    def has_driver(self) -> bool:
        return os.path.lexists(self.driver_info) or os.path.isdir(self.driver_info.parent)

    @property
    def device_nodes(self) -> dict[int, Path]:
        numbered = ((node.name.removeprefix("davinci"), node) for node in matching(self.root, "dev/davinci*"))
        return dict(sorted((int(number), node) for number, node in numbered if number.isdecimal()))

    @property
    def searched(self) -> str:
        return f"neither {self.system_folder} nor ~/Ascend holds its set_env.sh"

    def fault(self, text: str, cure: str) -> Finding:
        """Without torch_npu nothing uses Ascend's software, so its faults stop nothing yet."""
        if UNREADABLE in text:
            cure = "Ask the machine's administrator for read access, or install your own copy in ~/Ascend."
        return Finding("error" if self.has_torch_npu else "warning", text, cure)

    def cann_cure(self, *, reinstall: bool = False) -> str:
        script = self.cann_script
        line = f"source {shlex.quote(str(script or self.system_folder / 'ascend-toolkit/set_env.sh'))}"
        if script and not reinstall:
            return f"Run: {line}"
        return f"{'Reinstall' if script else 'Install'} the CANN toolkit, then run: {line}"

    def nnal_cure(self, *, reinstall: bool = False) -> str:
        if self.nnal_script and not reinstall:
            return f"Run: {self.nnal_line()}"
        release = f"NNAL {self.cann_version}" if self.cann_version else "the NNAL that has CANN's version"
        return f"Install {release}, then run: {self.nnal_line()}"

    def driver_path_cure(self) -> str | None:
        """None if the driver's libraries are not there to be put on the path."""
        libraries = self.driver_info.parent / "lib64"
        if not os.path.isfile(libraries / "driver/libascend_hal.so"):
            return None
        folders = shlex.quote(f"{libraries / 'driver'}:{libraries / 'common'}")
        return (
            f"Put the driver's libraries on the path. Run: export LD_LIBRARY_PATH={folders}:$LD_LIBRARY_PATH"
        )

    def one_abi_cure(self) -> str:
        """Sourcing the script again only adds to the path, so the old folders are taken out first."""
        others = r"""$(echo "$LD_LIBRARY_PATH" | tr : '\n' | grep -v /cxx_abi_ | paste -sd: -)"""
        return f'Keep one ABI folder on the path. Run: export LD_LIBRARY_PATH="{others}"; {self.nnal_line()}'

    def nnal_line(self) -> str:
        script, abi = self.nnal_script or self.system_folder / "nnal/atb/set_env.sh", wanted_abi()
        return f"source {shlex.quote(str(script))}" + ("" if abi is None else f" --cxx_abi={abi}")


THIS_MACHINE = Machine()
