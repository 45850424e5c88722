// Package peers runs QuestDB's official Rust, Java and Python clients. It times
// them beside qferry, and checks qferry's decoder and recovery against the bytes
// that they write. Its tests skip without the -peers flag: README.md has the commands.
package peers
