"""An Inspect eval whose mock model asks for each command in argv. Prints those let through, and the refusals."""

import json
import sys

from inspect_ai import Task, eval
from inspect_ai.approval import ApprovalPolicy
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool
from inspect_approver import sandlatch_approver

ran = []


@tool
def shell():
    async def execute(command: str):
        """Note a command.

        Args:
            command: The command.
        """
        ran.append(command)
        return "done"

    return execute


outputs = [ModelOutput.for_tool_call("mockllm/model", "shell", {"command": each}) for each in sys.argv[1:]]
outputs.append(ModelOutput.from_content("mockllm/model", "finished"))
for output in outputs:
    output.usage = ModelUsage()
task = Task(
    [Sample("go")],
    solver=[use_tools(shell()), generate()],
    approval=[ApprovalPolicy(sandlatch_approver("enforce"), "*")],
)
[log] = eval(task, model=get_model("mockllm/model", custom_outputs=outputs), display="none", log_dir="logs")
assert log.status == "success", log.error
print(json.dumps([ran, [each.error.message for each in log.samples[0].messages if each.role == "tool" and each.error]]))
