package qwptest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/gorilla/websocket"

	"github.com/qferry/qferry/qwp"
	"github.com/qferry/qferry/qwptest"
)

// writeTrade stands for the program under test. It prints the server's answer.
func writeTrade(addr string, price qwp.Value) {
	ws, resp, err := websocket.DefaultDialer.Dial("ws://"+addr+"/write/v4", nil)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	defer ws.Close()
	msg := pack(0, qwp.Row{Table: "trades", Fields: []qwp.Field{{Name: "price", Value: price}}, Timestamp: qwp.TimestampValue(1700000000e6)})
	var r qwp.Response
	if ws.WriteMessage(websocket.BinaryMessage, msg) != nil {
		fmt.Println("not sent")
	} else if _, reply, err := ws.ReadMessage(); err != nil || r.Decode(reply) != nil {
		fmt.Println("no answer")
	} else {
		fmt.Println(r.Status)
	}
}

func mustStart(opts ...qwptest.Option) *qwptest.Server {
	srv, err := qwptest.Start(opts...)
	if err != nil {
		panic(err)
	}
	return srv
}

func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	srv, err := qwptest.Start()
	if err != nil {
		panic(err)
	}
	defer srv.Stop()

	writeTrade(srv.Addr(), qwp.DoubleValue(64000.5)) // your code, given srv.Addr() or srv.Conf()

	if err := srv.WaitRows(ctx, "trades", 1); err != nil {
		panic(err)
	}
	fmt.Println(srv.Rows("trades")[0])
	// Output:
	// OK
	// trades price=64000.5 @2023-11-14T22:13:20.000000Z
}

func ExampleServer_CreateTable() {
	srv := mustStart()
	defer srv.Stop()

	err := srv.CreateTable(qwptest.Table{
		Name:      "trades",
		Columns:   []qwptest.Column{{Name: "price", Type: qwp.TypeLong}},
		DedupKeys: []string{"timestamp"},
	})
	if err != nil {
		panic(err)
	}
	writeTrade(srv.Addr(), qwp.DoubleValue(1.5)) // refused: not a whole number
	writeTrade(srv.Addr(), qwp.DoubleValue(2))   // stored as a LONG
	// Output:
	// SCHEMA_MISMATCH
	// OK
}

func ExampleServer_Intercept() {
	srv := mustStart()
	defer srv.Stop()

	// The first connection commits its first message, but dies before the ack.
	srv.Intercept(func(r qwptest.Request) qwptest.Action {
		return qwptest.Action{Drop: r.Conn == 1, AfterCommit: true}
	})
	writeTrade(srv.Addr(), qwp.DoubleValue(1))
	writeTrade(srv.Addr(), qwp.DoubleValue(1))
	fmt.Println(srv.RowCount("trades"), "rows")
	// Output:
	// no answer
	// OK
	// 2 rows
}

func ExampleServer_StartReplica() {
	a := mustStart(qwptest.WithManualUploads())
	defer a.Stop()

	b, err := a.StartReplica()
	if err != nil {
		panic(err)
	}
	defer b.Stop()

	writeTrade(a.Addr(), qwp.DoubleValue(1))
	a.Upload()
	writeTrade(a.Addr(), qwp.DoubleValue(2))
	b.SetRole(qwptest.Primary) // a becomes a replica, and the second row is lost
	fmt.Println(b.Values("trades", "price"))
	// Output:
	// OK
	// OK
	// [1]
}
