from tests.world import eventually

APP = """
from agent_reach import Provider

provider = Provider("{domain}")

@provider.capability(version="1.0.0", idempotent=True)
def greet({parameter}: str) -> str:
    return "hello " + {parameter}
"""


async def test_reload_survives_a_syntax_error_and_takes_a_new_signature(reach, spawn, world, tmp_path):
    app = tmp_path / "app.py"
    app.write_text(APP.format(domain=world.domain, parameter="name"))
    server = spawn("serve", "app:provider", "--reload")
    await eventually(lambda: "Serving" in server.output, 60)
    assert (await reach("call", world.id("greet"), "name=you")).out == "hello you\n"

    app.write_text("def broken(:\n")
    await eventually(lambda: "Waiting for a change" in server.output, 60)
    assert "SyntaxError" in server.output and "importlib" not in server.output

    app.write_text(APP.format(domain=world.domain, parameter="whom"))
    await eventually(lambda: server.output.count("Serving") == 2, 60)
    assert (await reach("call", world.id("greet"), "whom=all")).out == "hello all\n"
    assert await server.stop() == 0
    [stopped] = await reach.json("capabilities", "list", world.id("*"))
    assert stopped["replicas"] == 0

    # Without --reload, a versioned contract holds. A file may share its name with a library.
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/email.py").write_text(APP.format(domain=world.domain, parameter="name"))
    strict = spawn("serve", "tools/email.py")
    assert await strict.ended() == 1
    assert "409 conflict" in strict.output and "Traceback" not in strict.output
