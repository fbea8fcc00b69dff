"""An OIDC issuer on loopback, for tests that need end users."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm


class Issuer:
    name = "https://login.example"
    audience = "agent-reach-tests"

    def __enter__(self):
        self.key = ec.generate_private_key(ec.SECP256R1())
        public = ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": "one", "alg": "ES256"}

        class Keys(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"keys": [public]}).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Keys)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def env(self):
        return {
            "REACH_OIDC_ISSUER": self.name,
            "REACH_OIDC_AUDIENCE": self.audience,
            "REACH_OIDC_JWKS_URL": f"http://127.0.0.1:{self._server.server_port}/",
        }

    def token(self, user, key=None, **claims):
        standard = {"iss": self.name, "aud": self.audience, "sub": user, "exp": int(time.time()) + 600}
        return jwt.encode(standard | claims, key or self.key, "ES256", {"kid": "one"})
