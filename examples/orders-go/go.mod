module logic

go 1.24

require poller v0.0.0

replace poller => ./poller-sdk
