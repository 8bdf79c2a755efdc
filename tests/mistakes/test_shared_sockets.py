import _socket
import contextlib
import multiprocessing
import socket
import socketserver
import threading
import time
from multiprocessing.connection import Connection

import pytest

import shmloader


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):  # clients leave replies unread
            while key := self.rfile.read(8):
                self.server.received.append(key)
                self.wfile.write(key)


@pytest.fixture
def server(tmp_path_factory):
    """It stands for a database whose record is its own key."""
    path = str(tmp_path_factory.mktemp("s") / "s")
    with socketserver.ThreadingUnixStreamServer(path, Echo) as made:
        made.daemon_threads, made.received, made.clients = True, [], []
        threading.Thread(target=made.serve_forever, args=(0.01,)).start()
        yield made
        made.shutdown()
        for client in made.clients:
            client.close()


def connect(server, kind=socket.socket):
    client = kind(socket.AF_UNIX)
    client.connect(server.server_address)
    server.clients.append(client)
    return client


def ask(store, index):
    if isinstance(store, Connection):
        store.send_bytes(b"%04d" % index)
        return int(store.recv_bytes())
    store.sendall(b"%08d" % index)
    time.sleep(0.001 * (index % 3))
    return int(store.recv(8))


class Remote:
    def __init__(self, store, read=ask):
        self.store, self.read = store, read

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return self.read(self.store, index)


def assert_right(dataset, **options):
    loader = shmloader.Loader(dataset, 4, **{"num_workers": 2, "timeout": 20, **options})
    count = 0
    for batch in loader:
        assert batch.tolist() == list(range(count, count := count + 4))
    assert count == 40


def through_a_file(store, index):
    with store.makefile("rwb", buffering=0) as file:
        file.write(b"%08d" % index)
        return int(file.read(8))


def hiding_errors(store, index):
    try:
        return ask(store, index)
    except RuntimeError:
        return -1


@pytest.mark.parametrize("read", [ask, through_a_file, hiding_errors])
def test_it_is_an_error_before_a_wrong_sample(server, read):
    with pytest.raises(RuntimeError, match=r"workers use dataset\.store, a connection"):
        assert_right(Remote(connect(server), read))


def test_so_is_a_connection_of_multiprocessing(server):
    store = Connection(connect(server).detach())
    with store, pytest.raises(RuntimeError, match=r"dataset\.store"):
        assert_right(Remote(store))


def test_so_is_a_file_over_a_socket(server):
    def read(file, index):
        return file.write(b"%08d" % index) and int(file.read(8))

    with (
        open(connect(server).detach(), "r+b", 0) as file,
        pytest.raises(RuntimeError, match=r"dataset\.store"),
    ):
        assert_right(Remote(file, read))


def test_so_is_one_that_compiled_code_reads(server):
    store = connect(server, _socket.socket)
    with pytest.raises(RuntimeError, match=r"dataset\.store"):
        assert_right(Remote(store))
    assert_right(Remote(store, lambda store, index: index))
    assert ask(store, 7) == 7


@pytest.mark.parametrize("kind", [socket.socket, _socket.socket])
def test_correct_uses(server, kind):
    def own(stores, index):
        return ask(stores[shmloader.worker_info().id], index)

    def in_turn(store, index):
        with lock:
            return ask(store, index)

    lock, cured = multiprocessing.Lock(), Remote(connect(server, kind))
    assert_right(Remote(connect(server, kind)), num_workers=1)
    assert_right(Remote([connect(server, kind), connect(server, kind)], own))
    assert_right(Remote(connect(server, kind), in_turn))
    assert_right(cured, worker_init_fn=lambda _: setattr(cured, "store", connect(server, kind)))


def test_workers_may_log_to_one_socket(server):
    log = connect(server)
    assert_right(Remote(log, lambda store, index: store.sendall(b"%08d" % index) or index))
    assert len(log.recv(8 * 40, socket.MSG_WAITALL)) == 8 * 40
    assert sorted(map(int, server.received)) == list(range(40))
