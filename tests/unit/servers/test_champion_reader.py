"""Publishing an alias change from a server."""

import subprocess
from types import SimpleNamespace

from morrow.components.storage.workspace import Workspace
from morrow.servers.champion import ChampionReader


def test_language_is_passed_to_the_publishing_process(tmp_path, monkeypatch):
    commands = []

    def record_command(command, **_):
        commands.append(command)
        return SimpleNamespace(returncode=0)

    reader = ChampionReader(Workspace(tmp_path), "banks", "zh")
    monkeypatch.setattr(subprocess, "run", record_command)

    reader._publish_alias_change()

    assert "--language=zh" in commands[0]
