package segment_test

import (
	"fmt"
	"time"

	"github.com/qferry/qferry/segment"
)

func Example() {
	block := segment.Header{Base: 42, Created: time.Now()}.Append(nil)
	block = segment.AppendFrame(block, []byte("one"))
	block = segment.AppendFrame(block, []byte("two"))
	block[len(block)-1] ^= 1 // damage

	for payload, err := range segment.Frames(block) {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(string(payload))
	}
	// Output:
	// one
	// segment: damaged frame at offset 35
}

// A payload can be built in place, which saves a copy when the block is a
// mapped file.
func ExampleReserve() {
	block := make([]byte, 4096)
	segment.Header{Created: time.Now()}.Append(block[:0])

	payload := segment.Reserve(block, segment.HeaderSize, 100)
	payload = fmt.Appendf(payload, "%d degrees", 21)
	next := segment.Seal(block, segment.HeaderSize, len(payload))

	stored, err := segment.FrameAt(block, segment.HeaderSize)
	fmt.Println(string(stored), next, err)
	// Output: 21 degrees 42 <nil>
}
