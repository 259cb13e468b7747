import pytest

from sandlatch.connectors.gateways.commands import command_of


@pytest.mark.parametrize(
    ("tool", "arguments", "command"),
    [
        ("Bash", {"command": "ls -l"}, "ls -l"),
        ("exec_command", {"cmd": "ls"}, "ls"),
        ("sandbox", {"command": ["grep", "a b", "f"]}, "grep 'a b' f"),
        ("shell", {"command": ["/bin/bash", "-lc", "ls | wc"]}, "ls | wc"),
        ("shell", {"command": ["sh", "-c", "$0", "id"]}, "sh -c '$0' id"),
        ("shell", {"commands": ["cd /", "ls"]}, "cd /\nls"),
        ("run", {"command": "git", "args": ["commit", "-m", "a b"]}, "git commit -m 'a b'"),
        ("runShell", {"script": "ls"}, "ls"),
        ("bash", "ls", "ls"),
        ("bash", "redacted-by-litellm", None),
        ("str_replace_editor", {"command": "view"}, None),
        ("python", {"code": "print(1)"}, None),
        ("bash", {"command": [1]}, None),
    ],
)
def test_shell_text(tool, arguments, command):
    assert command_of(tool, arguments) == command
