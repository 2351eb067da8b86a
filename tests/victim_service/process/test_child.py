import json
import subprocess
import sys

from victim_service.process.server import preflight
from victim_service.settings import ServiceSettings


def test_no_server_outlives_a_parent_that_dies_before_it_reads_the_url(victim, tmp_path):
    database = f"sqlite:///{tmp_path}/ledger.db"
    settings = preflight(ServiceSettings(victim=victim.folder, database=database))
    command, pipe = [sys.executable, "-m", "victim_service.process.child"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as launcher:
        launcher.stdout.close()
        request = [str(tmp_path / "server.log"), settings.model_dump_json()]
        print(json.dumps(request), file=launcher.stdin, flush=True)
        launcher.stdin.close()
        assert (launcher.wait(60), launcher.stderr.read()) == (0, "")
