from reach_gateway.process import run_gateway

run_gateway()
