"""Takes events with the CloudEvents SDK, and appends what it read to received.ndjson."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from cloudevents.core.formats.json import JSONFormat


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-type"] == "application/cloudevents-batch+json":
            events = [JSONFormat().read(None, json.dumps(part)) for part in json.loads(body)]
        else:
            events = [from_http_event(HTTPMessage(dict(self.headers), body))]
        with open("received.ndjson", "a") as log:
            for event in events:
                read = [event.get_source(), event.get_type(), event.get_subject(), event.get_data()]
                print(json.dumps([len(events), event.get_time().year > 2000, *read]), file=log)
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
