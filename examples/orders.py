"""An order service that awards points exactly for the orders in its database.

docs/transactions.md says how to run it, and why it works.
"""

import argparse
import json
import os
import signal
import sqlite3
import sys
import time
import urllib.parse
import urllib.request
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from standardwebhooks import Webhook, WebhookVerificationError

GATEWAY = os.environ.get("RINGGATE_ADMIN", "127.0.0.1:7701")
LISTEN = os.environ.get("ORDERS_LISTEN", "127.0.0.1:8080")
SCHEMA = """
CREATE TABLE IF NOT EXISTS verdicts (id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS points (order_id TEXT PRIMARY KEY, amount INTEGER NOT NULL);
"""


def connect() -> closing[sqlite3.Connection]:
    database = sqlite3.connect("orders.db", timeout=60)
    database.executescript(SCHEMA)
    return closing(database)


def call(method: str, path: str, body: object = None) -> Any:
    """Raises unless the gateway answers 200."""
    headers = {"Authorization": f"Bearer {os.environ['API_KEY']}"}
    data = json.dumps(body).encode()
    request = urllib.request.Request(f"http://{GATEWAY}/v1/{path}", data, headers, method=method)
    with urllib.request.urlopen(request) as answer:
        return json.load(answer)


def place_order(order: str, die: str | None, pause_until_checked: bool) -> None:
    transaction = f"transactions/{urllib.parse.quote(order, safe='')}"
    task = {"queue": "points", "message": json.dumps({"order": order, "amount": 10})}
    notice = {"to": "user:ana", "text": f"Order {order} has earned you 10 points"}
    half = {"check_url": f"http://{LISTEN}/check", "tasks": [task], "messages": [notice]}
    call("PUT", transaction, half)

    while pause_until_checked and call("GET", transaction)["checks"] == 0:
        time.sleep(0.1)
    with connect() as database:
        try:
            with database:
                database.execute("INSERT INTO verdicts VALUES (?, 'commit')", [order])
                database.execute("INSERT INTO orders VALUES (?)", [order])
                if die == "before-commit":
                    os.kill(os.getpid(), signal.SIGKILL)
        except sqlite3.IntegrityError:
            sys.exit(f"order {order} has been decided already")
    if die == "after-commit":
        os.kill(os.getpid(), signal.SIGKILL)
    call("POST", f"{transaction}/commit")


def check(order: str) -> str:
    """Where there is no verdict, leaves a tombstone, so that a slow order can no longer commit."""
    with connect() as database, database:
        database.execute("INSERT OR IGNORE INTO verdicts VALUES (?, 'rollback')", [order])
        return str(database.execute("SELECT state FROM verdicts WHERE id = ?", [order]).fetchone()[0])


def award(order: str, amount: int) -> None:
    """A task comes at least once, and the key makes it count once."""
    with connect() as database, database:
        database.execute("INSERT OR IGNORE INTO points VALUES (?, ?)", [order, amount])


class Callbacks(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            body = Webhook(os.environ["HOOKS_SECRET"]).verify(text, dict(self.headers))
        except WebhookVerificationError:
            return self.send_error(401)
        answer = {}
        if self.path == "/check":
            answer["state"] = check(body["transaction"])
        else:
            award(**json.loads(body["message"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


def serve() -> None:
    host, port = LISTEN.rsplit(":", 1)
    with ThreadingHTTPServer((host, int(port)), Callbacks) as server:
        call("PUT", "queues/points", {"message_callback_url": f"http://{LISTEN}/points"})
        print(f"taking callbacks on {LISTEN}", flush=True)
        server.serve_forever()


def show() -> None:
    with connect() as database:
        orders = [row[0] for row in database.execute("SELECT id FROM orders ORDER BY 1")]
        points = [row[0] for row in database.execute("SELECT order_id FROM points ORDER BY 1")]
    print(json.dumps({"orders": orders, "points": points}))


def main() -> None:
    parser = argparse.ArgumentParser(description="An order service on ringgate's transactions")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="answer check-backs and award points")
    commands.add_parser("show", help="print the orders, and those that have points")
    order = commands.add_parser("order", help="place an order")
    order.add_argument("id")
    order.add_argument("--die", choices=["before-commit", "after-commit"])
    order.add_argument("--pause-until-checked", action="store_true", help="commit only after a check-back")
    arguments = parser.parse_args()
    if arguments.command == "order":
        place_order(arguments.id, arguments.die, arguments.pause_until_checked)
    elif arguments.command == "serve":
        serve()
    else:
        show()


if __name__ == "__main__":
    main()
