package main

import "os"

func Example() {
	_ = os.Unsetenv("QDB_CLIENT_CONF")
	main()
	// Output:
	// 3 rows acknowledged
	// the embedded server has:
	//   BTC-USD 25741.02
	//   BTC-USD 25741.03
	//   BTC-USD 25740.5
}
