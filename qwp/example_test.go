package qwp_test

import (
	"fmt"
	"log"

	"github.com/qferry/qferry/qwp"
)

func Example() {
	rows := []qwp.Row{{
		Table: "trades",
		Fields: []qwp.Field{
			{Name: "symbol", Value: qwp.SymbolValue("BTC")},
			{Name: "price", Value: qwp.DoubleValue(64000.5)},
		},
		Timestamp: qwp.TimestampValue(1_700_000_000_000_000),
	}}
	msgs, err := qwp.Pack(rows, qwp.FlagGorilla|qwp.FlagDeltaSymbols, 1<<20)
	if err != nil {
		log.Fatal(err)
	}

	var conn qwp.Decoder
	for _, msg := range msgs {
		m, err := conn.Decode(msg)
		if err != nil {
			log.Fatal(err)
		}
		for row := range m.Rows() {
			fmt.Println(row)
			fmt.Println(row.Get("PRICE").Float64())
		}
	}
	// Output:
	// trades symbol="BTC" price=64000.5 @2023-11-14T22:13:20.000000Z
	// 64000.5
}

func ExampleParseDecimal() {
	d, err := qwp.ParseDecimal("-1.250e1")
	fmt.Println(d, d.Scale(), err)
	// Output: -12.50 2 <nil>
}

// Reading by column builds no rows.
func ExampleColumn_Values() {
	var rows []qwp.Row
	for _, price := range []float64{1.5, 2.25} {
		rows = append(rows, qwp.Row{Table: "trades", Fields: []qwp.Field{{Name: "price", Value: qwp.DoubleValue(price)}}})
	}
	msgs, err := qwp.Pack(rows, 0, 1<<20)
	if err != nil {
		log.Fatal(err)
	}
	m, err := qwp.Decode(msgs[0], nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, column := range m.Blocks[0].Columns {
		for v := range column.Values() {
			fmt.Println(column.Name, column.Type, v)
		}
	}
	// Output:
	// price DOUBLE 1.5
	// price DOUBLE 2.25
}

func ExampleResponse() {
	sent := qwp.Response{Status: qwp.StatusSchemaMismatch, Sequence: 7, Message: "not a number"}.Append(nil)

	var r qwp.Response
	if err := r.Decode(sent); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("message %d: %v: %s\n", r.Sequence, r.Status, r.Message)
	// Output: message 7: SCHEMA_MISMATCH: not a number
}
