from tests.conformance.backends import each_backend

backend = each_backend()
