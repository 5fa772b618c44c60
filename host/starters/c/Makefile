# Tests the logic natively. `poller build .` makes the module.
.PHONY: test
test:
	$(CC) -Wall -o run-tests *.c poller-sdk/poller.c
	./run-tests
