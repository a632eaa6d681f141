"""The one way out of a sandbox: policy, then header swap, then route."""

from typing import TYPE_CHECKING

from harness._util.lazy import lazy_exports

if TYPE_CHECKING:
    from mock_sandbox.gateway.gateway import Gateway as Gateway
    from mock_sandbox.gateway.host import CA_VARIABLES as CA_VARIABLES
    from mock_sandbox.gateway.host import host_environment as host_environment
    from mock_sandbox.gateway.model_routes import model_route_to as model_route_to
    from mock_sandbox.gateway.model_routes import needs_model_route as needs_model_route
    from mock_sandbox.gateway.routes import Routes as Routes
    from mock_sandbox.gateway.routes import policy_for as policy_for
    from mock_sandbox.gateway.streams import ByteStream as ByteStream
else:
    __getattr__, __all__ = lazy_exports(
        __name__,
        {
            ".gateway": ["Gateway"],
            ".host": ["CA_VARIABLES", "host_environment"],
            ".model_routes": ["model_route_to", "needs_model_route"],
            ".routes": ["Routes", "policy_for"],
            ".streams": ["ByteStream"],
        },
    )
