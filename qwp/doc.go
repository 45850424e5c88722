// Package qwp encodes and decodes the ingestion side of version 1 of the
// QuestDB Wire Protocol. It does no I/O.
//
// A [Row] is a table name, a list of named [Value]s and a designated timestamp.
// [Pack] turns rows into messages, each of which travels as one binary
// WebSocket frame.
//
// [Decode] turns a message into a [Message], which can be read by row with
// [Message.Rows] or by column through its [Block]s. Messages on a connection
// may share a symbol dictionary; a [Decoder] keeps it from one to the next.
// Decoding is safe on any bytes.
//
// The server answers with a [Response]: an acknowledgement, or the reason why it
// refused a message.
//
// To send rows to a server, use package sender. This package is for programs
// that read what was sent or rejected, and for tools and tests.
package qwp
