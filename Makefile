LINTER    := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
APIDIFF   := golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
RELEASES  := 107b23b
PLATFORMS := linux/arm darwin/arm64 windows/amd64
FUZZTIME  ?= 2m
HISTORIES ?= 100000
COUNT     ?= 1

QUESTDB_VERSION ?= 9.3.4
QUESTDB_JAR     := bin/questdb-$(QUESTDB_VERSION).jar
WITH_PYTHON     := -python="$(CURDIR)/bin/python/bin/python"
MAVEN_COPY      := org.apache.maven.plugins:maven-dependency-plugin:2.8:copy

PEERS     := internal/test/peers
HARNESSES := bin/peers/rust/release/harness bin/peers/java/Harness.class bin/peers/python/installed

.PHONY: demo test test-http lint vet cross compat bench faults fuzz soak mutants test-questdb peers-bench peers-check

# Writes to QDB_CLIENT_CONF if that is set, and to an embedded server otherwise.
demo:
	go run ./examples/quickstart

# The later passes are for what the race detector spoils: allocation counts, the
# crash and damage sweeps, of which it has time for only a sample, and heavy loads.
test:
	go test -race -count=$(COUNT) -timeout 60m ./...
	go test -count=1 -run 'Alloc|EveryFileOperation|FlippedByte|TornTail|FullDictionaryRestarts|EveryGeneration|BackupOf|PlaceOfAnother|RacingGoroutines' ./sender ./qwp ./internal/lineproto ./internal/transport/... ./internal/test/storage
	go test -count=1 ./internal/test/delivery

# Runs the end-to-end suites again, with http:: in place of ws::.
test-http:
	QFERRY_TEST_SCHEME=http go test -race -count=1 -timeout 30m ./internal/test/delivery ./internal/test/storage ./internal/test/restart ./pool ./replay ./sf
	QFERRY_TEST_SCHEME=http go test -count=1 ./internal/test/delivery

lint: bin/golangci-lint
	bin/golangci-lint run ./...

bin/golangci-lint: Makefile
	GOBIN=$(CURDIR)/bin go install $(LINTER)

vet:
	go build ./...
	go vet ./...

# Nothing built here is run, so it is not optimised, which would take twice as long.
cross:
	@set -e; for p in $(PLATFORMS); do \
		echo "build $$p"; CGO_ENABLED=0 GOOS=$${p%/*} GOARCH=$${p#*/} go build -gcflags='all=-N -l -dwarf=false' ./...; \
	done

# Fails if a program written against any release would no longer compile.
compat: bin/apidiff
	.ci/compat $(RELEASES)

bin/apidiff: Makefile
	GOBIN=$(CURDIR)/bin go install $(APIDIFF)

# For benchstat: make bench COUNT=10 > new.txt
bench:
	go test ./internal/test/bench -run '^$$' -count=$(COUNT) -timeout 0 -bench 'Throughput|Floor|Settings|Shapes|OneRow|HTTP'
	go test ./internal/test/bench -run '^$$' -count=$(COUNT) -timeout 0 -bench 'Backlog|Idle|Disk|Cap|Wire|LeaseMessages|CatchUp|Relay' -benchtime 1x
	go test ./pool ./internal/test/restart -run '^$$' -count=$(COUNT) -timeout 0 -bench 'Contention|Look'

# Prints the table of docs/rejections.md, for each transport.
faults:
	go test ./internal/test/delivery -count=1 -run '^TestLastingFault$$' -v -fault 1m
	QFERRY_TEST_SCHEME=http go test ./internal/test/delivery -count=1 -run '^TestLastingFault$$' -v -fault 1m

# Runs each fuzzer in turn for FUZZTIME. `make test` runs only their seeds.
fuzz:
	@set -e; git grep -o '^func Fuzz[A-Za-z0-9]*' -- '*_test.go' | while IFS=: read -r file fn; do \
		go test ./$$(dirname $$file) -run '^$$' -fuzz "^$${fn#func }\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s; \
	done

soak:
	go test ./internal/test/sim -count=1 -timeout 0 -histories $(HISTORIES)

# Shows that the simulation catches deliberately broken code.
mutants:
	go test ./internal/test/sim -count=1 -run Mutants -mutants -v

# Runs the end-to-end cases against a real QuestDB: the one that QDB_CLIENT_CONF
# names, or else one that they start and stop, which needs Java 17 and Maven.
# Both need Python.
ifeq ($(value QDB_CLIENT_CONF),)
test-questdb: $(QUESTDB_JAR) bin/python/installed
	go test -count=1 -timeout 8m -v ./internal/test/questdb $(WITH_PYTHON) -questdb-jar="$(CURDIR)/$(QUESTDB_JAR)"
else
test-questdb: bin/python/installed
	go test -count=1 -timeout 8m -v ./internal/test/questdb $(WITH_PYTHON) -questdb-external
endif

# QuestDB's Python client, which one case has write through a relay.
bin/python/installed:
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet questdb==6.0.0
	touch $@

# The jar gets its name last, so that an interrupted copy is not taken for a whole one.
bin/questdb-%.jar:
	mvn --batch-mode --quiet $(MAVEN_COPY) -Dartifact=org.questdb:questdb:$* -Dmdep.overWriteReleases=true -DoutputDirectory=bin/partial
	mv bin/partial/questdb-$*.jar $@

# These two run QuestDB's official clients, and need Rust, Java 17, Maven and Python.
# $(PEERS)/README.md has the flags that PEERS_FLAGS can give.
peers-bench: $(HARNESSES)
	go test -c -o bin/peers/bench.test ./internal/test/bench
	go test -C $(PEERS) -timeout 0 -run '^TestSpeed$$' -peers="$(CURDIR)/bin/peers" -speed $(PEERS_FLAGS)

peers-check: $(HARNESSES)
	go test -count=1 -v ./$(PEERS) -peers="$(CURDIR)/bin/peers" $(PEERS_FLAGS)

bin/peers/rust/release/harness: $(wildcard $(PEERS)/rust/Cargo.toml $(PEERS)/rust/src/*.rs)
	RUSTFLAGS='-C target-cpu=native' cargo build --release --manifest-path $(PEERS)/rust/Cargo.toml --target-dir bin/peers/rust
	touch $@

bin/peers/java/Harness.class: $(wildcard $(PEERS)/java/*)
	rm -rf $(@D)
	set -e; for artifact in $$(cat $(PEERS)/java/artifacts.txt); do \
		mvn --batch-mode --quiet $(MAVEN_COPY) -Dartifact=$$artifact -DoutputDirectory=$(@D); \
	done
	javac -cp '$(@D)/*' -d $(@D) $(PEERS)/java/*.java

bin/peers/python/installed: $(PEERS)/python/requirements.txt
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
