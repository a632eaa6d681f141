"""The process that holds guests, ports and gateways, so that a sandbox can outlive the program that made it."""
