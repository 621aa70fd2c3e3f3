"""A minimal client for Streamlit's websocket protocol. It needs no browser, so one machine can run dozens."""

import gzip
import html
import http.client
import json
import re
import time
from http.cookies import SimpleCookie
from urllib.parse import urlencode, urlsplit

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from streamlit.proto.WidgetStates_pb2 import WidgetState
from websockets.sync.client import connect

TIMEOUT_SECONDS = 300


def strip_markup(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


class ProtocolClient:
    """Simulates one browser profile. Its tabs share its cookies."""

    def __init__(self, url, key=None):
        self.host, self.cookies, self.tabs = urlsplit(url).netloc, {}, []
        self._connection, self._open_until = http.client.HTTPConnection(self.host, timeout=TIMEOUT_SECONDS), 0
        if key:
            assert self.send_request("GET", "/?" + urlencode({"key": key})).status == 303

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._connection.close()
        for tab in self.tabs:
            tab.close_socket()

    def get_headers(self):
        return {"Cookie": "; ".join(f"{name}={value}" for name, value in self.cookies.items())}

    def send_request(self, method, path, body=None, headers=None, keep_alive_seconds=0):
        """Return the response, with its body as `text`. The connection is reused for `keep_alive_seconds`."""
        if not (keep_alive_seconds and time.monotonic() < self._open_until):
            self._connection.close()  # the request opens it again
        self._connection.request(method, path, body, self.get_headers() | (headers or {}))
        response = self._connection.getresponse()
        response.data, self._open_until = response.read(), time.monotonic() + keep_alive_seconds
        is_compressed = response.getheader("Content-Encoding") == "gzip"
        response.text = (gzip.decompress(response.data) if is_compressed else response.data).decode(errors="replace")
        for line in response.headers.get_all("Set-Cookie", []):
            self.cookies |= {name: cookie.value for name, cookie in SimpleCookie(line).items()}
        return response

    def send_json(self, route, message):
        response = self.send_request(
            "POST", f"/samplerlab/{route}", json.dumps(message), {"Accept-Encoding": "gzip"}, 1
        )
        return json.loads(response.text) if response.status == 200 else None

    def open_websocket(self, **options):
        address = f"ws://{self.host}/_stcore/stream"
        settings = {"max_size": None, "ping_interval": None, "open_timeout": TIMEOUT_SECONDS, "proxy": None}
        return connect(address, additional_headers=self.get_headers(), **settings | options).__enter__()

    def open_tab(self, page, **query):
        self.tabs.append(tab := ClientTab(self, page, urlencode(query, doseq=True)))
        return tab.wait_until(lambda: "Getting the model ready" not in tab.page_source)


class ClientTab:
    def __init__(self, client, page, query):
        self.client, self.page, self.query = client, page, query
        self.received_messages = []  # the bytes of the last run's messages
        self.view = {}  # the data of the page's live view
        self._socket, self._elements, self._states, self._timers = client.open_websocket(), {}, {}, {}
        self._session, self._page_hash, self._action_count = "", "", 0
        self.rerun_script()

    def close_socket(self):
        self._socket.close()

    # Page content

    @property
    def page_source(self):
        """The serialized elements of the page, including those that a browser would hide."""
        return "\n".join(str(element) for element, _ in self._elements.values())

    @property
    def alerts(self):
        markups = [element.html.body for element, _ in self._elements.values()] + [self.view.get("html", "")]
        markup = "".join([*markups, *self.view.get("parts", {}).values()])
        exceptions = [
            element.exception.message for element, _ in self._elements.values() if element.HasField("exception")
        ]
        return [strip_markup(text) for text in re.findall(r'(?s)role="alert">(.*?)</div>', markup)] + exceptions

    @property
    def texts(self):
        """The generated texts on the Generate page."""
        columns = (self.view["parts"][name] for name in re.findall(r'data-part="(text\d)"', self.view["html"]))
        return [strip_markup(re.search(r"(?s)data-children>(.*?)</div>", column)[1]) for column in columns]

    def get_widget(self, label):
        return self._find_widget(label)[0]

    def has_widget(self, label):
        return any(getattr(widget, "label", None) == label for widget, _ in self._iter_widgets())

    # User actions

    def click_button(self, label):
        widget, fragment = self._find_widget(label)
        return self.rerun_script(fragment, WidgetState(id=widget.id, trigger_value=True))

    def set_value(self, label, value):
        """Set the widget `label` to `value`, without a browser's client-side validation."""
        widget, fragment = self._find_widget(label)
        field_names = {str: "string_value", int: "double_value", bool: "bool_value", list: "string_array_value"}
        payload = {"data": value} if isinstance(value, list) else value
        self._states[widget.id] = WidgetState(id=widget.id, **{field_names[type(value)]: payload})
        return self.rerun_script(fragment)

    def upload_file(self, label, name, data):
        widget, fragment = self._find_widget(label)
        self.client.send_request("GET", "/_stcore/health")  # sets the XSRF cookie
        form = f'--edge\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'.encode()
        token, file = self.client.cookies["_streamlit_xsrf"], f"file{time.monotonic_ns()}"
        headers = {"Content-Type": "multipart/form-data; boundary=edge", "X-Xsrftoken": token}
        path = f"/_stcore/upload_file/{self._session}/{file}"
        assert self.client.send_request("PUT", path, form + data + b"\r\n--edge--\r\n", headers).status == 204
        state = self._states[widget.id] = WidgetState(id=widget.id)
        state.file_uploader_state_value.uploaded_file_info.add(name=name, size=len(data), file_id=file)
        return self.rerun_script(fragment)

    def get_download_url(self, label):
        request = BackMsg()
        request.backend_operation_request.session_id = self._session
        request.backend_operation_request.deferred_file.file_id = self.get_widget(label).deferred_file_id
        self.send_message(request)
        while not (response := self.receive_message()).HasField("backend_operation_response"):
            pass
        return response.backend_operation_response.deferred_file.url

    def send_action(self, *action):
        """Send `action` from the live view."""
        widget, fragment = self._live_component
        message = json.dumps({"message": self._build_action_message(action, dragging=False)})
        self._states[widget.id] = WidgetState(id=widget.id, json_value=message)
        return self.rerun_script(fragment)

    def send_drag(self, *action):
        self.view = self.client.send_json(
            "drag", self._build_action_message(action, dragging=True) | {"secret": self.view["dragSecret"]}
        )
        return self

    # Protocol

    def wait_until(self, condition):
        """Poll frames and timed reruns until `condition()` is true."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline and (self.view.get("isStreaming") or self._timers), self.alerts
            self.poll_once()
        return self

    def wait_until_idle(self):
        return self.wait_until(lambda: not (self.view.get("isStreaming") or self._timers))

    def poll_once(self):
        if not self.view.get("isStreaming"):
            fragment, seconds = next(iter(self._timers.items()))
            time.sleep(seconds)
            self.rerun_script(fragment)
        elif frame := self.client.send_json(
            "frame", {"secret": self.view["streamSecret"], "frame": self.view["frame"]}
        ):
            self.view |= frame | {kind: self.view[kind] | frame[kind] for kind in ("parts", "figures")}
        else:
            self.send_action("stream_ended")

    def send_message(self, message):
        self._socket.send(message.SerializeToString())

    def rerun_script(self, fragment="", *triggers):
        request, self.received_messages = BackMsg(), []
        request.rerun_script.page_name, request.rerun_script.query_string = self.page, self.query
        request.rerun_script.fragment_id, request.rerun_script.page_script_hash = fragment, self._page_hash
        request.rerun_script.widget_states.widgets.extend([*self._states.values(), *triggers])
        self.send_message(request)
        while True:
            message = self.receive_message()
            if message.HasField("script_finished") and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN:
                return self

    def receive_message(self):
        self.received_messages.append(self._socket.recv(TIMEOUT_SECONDS))
        message = ForwardMsg.FromString(self.received_messages[-1])
        match message.WhichOneof("type"):
            case "new_session":
                self._session = message.new_session.initialize.session_id or self._session
                fragments = message.metadata.run.fragment_ids
                self._elements = {k: v for k, v in self._elements.items() if fragments and v[1] not in fragments}
                if not fragments:
                    self._timers, self.view = {}, {}
            case "delta" if message.delta.HasField("new_element"):
                self._store_element(
                    tuple(message.metadata.delta_path), message.delta.new_element, message.delta.fragment_id
                )
            case "navigation":
                self._page_hash = message.navigation.page_script_hash
            case "auto_rerun":
                self._timers[message.auto_rerun.fragment_id] = message.auto_rerun.interval
            case "page_info_changed":
                self.query = message.page_info_changed.query_string
        return message

    def _store_element(self, path, element, fragment):
        self._elements[path] = element, fragment
        widget = getattr(element, element.WhichOneof("type"))
        if getattr(widget, "set_value", False):  # the server's value overrides the client's
            self._states.pop(widget.id, None)
        if element.bidi_component.component_name == "samplerlab_live":
            self._live_component, self.view = (widget, fragment), json.loads(widget.json or widget.mixed.json)

    def _iter_widgets(self):
        return ((getattr(e, e.WhichOneof("type")), fragment) for e, fragment in self._elements.values())

    def _find_widget(self, label):
        matches = [pair for pair in self._iter_widgets() if getattr(pair[0], "label", None) == label]
        assert matches, (label, self.alerts)
        return matches[0]

    def _build_action_message(self, action, dragging):
        self._action_count += 1
        return {
            "clientId": "light",
            "entries": [{"number": self._action_count, "action": action, "isDragging": dragging}],
        }
