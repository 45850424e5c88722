package main

func Example() {
	main()
	// Output:
	// row 2: qferry: invalid row: table "trades": the designated timestamp is the zero time
	// trades symbol="BTC-USD" price=25741.02 fee=0.25 @2026-01-05T14:30:00.000000Z
	// trades symbol="ETH-USD" price=1630.1 note="no fee" @2026-01-05T14:30:01.000000Z
}
