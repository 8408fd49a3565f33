"""The launcher, and the settings outside it."""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import psycopg
import pytest
from celery.signals import task_prerun
from django.db import connections

from payments import tasks as payment_tasks
from sagaproject.launcher import ROOT
from sagaproject.servers import NotInstalled, Postgres, require_programs
from shipping import tasks as shipment_tasks
from testbed.shop import LiveShop, eventually, order_body


def alive(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False


def place_as_the_banner_says(shop):
    words = shlex.split(re.search(r"curl .*", shop.banner)[0])
    headers = dict(words[at + 1].split(": ") for at, word in enumerate(words) if word == "-H")
    return shop.call("POST", words[1].removeprefix(shop.url), data=words[-1], headers=headers, expect=202), headers


def test_up_takes_an_order_restarts_what_dies_stops_on_ctrl_c_and_finds_its_data_again(tmp_path):
    flags = ["--servers"] if os.environ.get("TEST_DATABASE_URL") else []
    shop = LiveShop(tmp_path / "a folder+with 100% odd name", *flags)
    with shop:
        first, demo = place_as_the_banner_says(shop)
        eventually(lambda: shop.call("GET", f"/api/orders/{first['id']}", headers=demo)["status"] == "confirmed")
        eventually(lambda: any("Your order is confirmed" in mail.read_text() for mail in shop.folder.glob("mail/*")))
        assert "already running" in shop.manage("up").stderr
        assert (
            shop.call("POST", "/api/orders", data=iter([b"{}"]), expect=411)["errors"][0]["field"] == "Content-Length"
        )
        assert shop.send("GET", "/static/orders/shop.css").status_code == 200

        worker = shop.pid("worker")
        os.kill(worker, signal.SIGKILL)
        assert shop.ended(shop.place(order_body({"MUG": 1})))["status"] == "confirmed"
        assert shop.pid("worker") != worker
        stock, banner, processes = shop.available(), shop.banner, psutil.Process(shop.up.pid).children(recursive=True)
    assert shop.up.returncode == 0
    eventually(lambda: not alive(processes))

    with shop:
        assert (shop.banner, shop.available()) == (banner, stock)
        assert place_as_the_banner_says(shop)[0]["id"] == first["id"]
        shop.assert_books_agree()
        assert (shop.folder / "logs" / "prepare.log").read_text().count("Running migrations") == 4  # all the first time
        if sys.platform == "linux":  # even killed outright, it leaves nothing running
            processes = psutil.Process(shop.up.pid).children(recursive=True)
            shop.up.kill()
            eventually(lambda: not alive(processes))


def test_a_command_before_the_first_up_says_what_to_do(tmp_path):
    token = LiveShop(tmp_path).manage("token", "someone")
    assert token.returncode == 1 and "run `up` first" in token.stderr and "Traceback" not in token.stderr


def test_up_says_when_its_port_is_taken_or_is_no_port(tmp_path):
    shop = LiveShop(tmp_path)
    with socket.create_server(("127.0.0.1", shop.port)):
        assert f"Cannot use port {shop.port}" in shop.manage("up").stderr
    assert "not a port" in shop.manage("up", "--port", "70000").stderr


def test_missing_servers_are_named_with_what_to_install(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *name, **where: None)
    with pytest.raises(NotInstalled, match="apt install postgresql redis-server"):
        require_programs()


def test_a_deployment_has_no_secret_or_sandbox_of_its_own_even_beside_a_data_folder(tmp_path):
    local = {"SECRET_KEY": "local", "PAYMENT_PROVIDER": "sandbox", "CARRIER": "sandbox", "DATABASE_URL": "sqlite://"}
    (tmp_path / "stack.json").write_text(json.dumps(local))
    check = LiveShop(tmp_path, DATABASE_URL=f"sqlite:///{tmp_path}/deployed").manage("check")
    assert check.returncode == 1
    assert all(name in check.stderr for name in ("SECRET_KEY", "REDIS_URL", "PAYMENT_PROVIDER", "CARRIER"))


def deployed(folder, **env):
    local = {"SECRET_KEY": "secret", "DATABASE_URL": f"sqlite:///{folder}/deployed", "BROKER_DIR": str(folder)}
    return LiveShop(folder, **local, PAYMENT_PROVIDER="sandbox", **env)


@pytest.mark.parametrize("process", ["worker", "beat"])
def test_celery_refuses_to_start_with_a_setting_missing(tmp_path, process):
    env = deployed(tmp_path, PYTHONPATH=str(ROOT)).env
    command = [sys.executable, "-m", "celery", "--app=sagaproject", process]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "CARRIER is ''" in done.stderr and "Traceback" not in done.stderr


def test_every_process_knows_the_sagas_that_an_operator_may_resume(tmp_path):
    code = "import sys; print({'payments.alarms', 'shipping.alarms'} <= set(sys.modules))"
    assert deployed(tmp_path).manage("shell", "--no-imports", "-c", code).stdout == "True\n"


def test_up_makes_up_no_address_for_a_real_carrier(tmp_path):
    up = LiveShop(tmp_path, CARRIER="easypost", EASYPOST_API_KEY="key").manage("up")
    assert up.returncode == 1 and "SHIP_FROM has no name" in up.stderr


@pytest.mark.servers
@pytest.mark.django_db(databases="__all__", transaction=True)
@pytest.mark.parametrize("task", [payment_tasks.follow_up, shipment_tasks.follow_up], ids=["payments", "shipping"])
def test_the_shops_own_tasks_outlive_their_connection(task, monkeypatch):
    connection = connections[task.name.partition(".")[0]]
    connection.ensure_connection()
    monkeypatch.setattr(connection, "close_at", None)  # kept, as in a worker
    with psycopg.connect(os.environ["TEST_DATABASE_URL"]) as other:
        other.execute("SELECT pg_terminate_backend(%s, 10000)", [connection.connection.info.backend_pid])
    task_prerun.send(sender=task, task=task)
    task()


@pytest.mark.servers
def test_with_one_database_url_the_services_share_it(tmp_path):
    with Postgres(tmp_path / "postgres") as postgres, LiveShop(tmp_path / "shop", DATABASE_URL=postgres.url) as shop:
        orders = [shop.place(order_body({"MUG": 1}, postal_code=code)) for code in ("N1", "00000")]
        assert [shop.ended(order)["reason"] for order in orders] == [None, "shipping_failed"]
        shop.assert_books_agree()
        assert not list(shop.folder.glob("*.sqlite3"))
