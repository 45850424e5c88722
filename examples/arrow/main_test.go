package main

func Example() {
	main()
	// Output:
	// trades symbol="BTC-USD" price=97000.5 @2026-01-05T09:30:00.000000Z
	// trades symbol="ETH-USD" @2026-01-05T09:30:01.000000Z
}
