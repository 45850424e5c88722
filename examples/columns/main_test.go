package main

func Example() {
	main()
	// Output:
	// 10000 rows, starting with:
	// readings sensor="boiler" celsius=20 @2026-01-05T00:00:00.000000Z
	// readings sensor="intake" celsius=20.25 @2026-01-05T00:00:00.001000Z
	// readings sensor="exhaust" @2026-01-05T00:00:00.002000Z
}
