import java.nio.ByteBuffer;
import java.util.*;
import org.apache.avro.Conversion;
import org.apache.avro.Conversions;
import org.apache.avro.Schema;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericFixed;
import org.apache.avro.generic.IndexedRecord;

/** An Avro record as `spill cat` is to print it. Avro's own conversions give the logical types their meaning. */
final class PlainAvro {
    private static final GenericData CONVERTING = new GenericData();

    static {
        List.of(new Conversions.DecimalConversion(), new TimeConversions.DateConversion(),
                new TimeConversions.TimeMillisConversion(), new TimeConversions.TimeMicrosConversion(),
                new TimeConversions.TimestampMillisConversion(), new TimeConversions.TimestampMicrosConversion(),
                new TimeConversions.LocalTimestampMillisConversion(),
                new TimeConversions.LocalTimestampMicrosConversion()).forEach(CONVERTING::addLogicalTypeConversion);
    }

    static Object of(Object value, Schema schema) throws Exception {
        if (schema.isUnion()) return of(value, schema.getTypes().get(CONVERTING.resolveUnion(schema, value)));
        Conversion<?> conversion = CONVERTING.getConversionFor(schema.getLogicalType());
        if (conversion != null) {
            return Plain.of(conversion.getConvertedType().isInstance(value)
                    ? value : Conversions.convertToLogicalType(value, schema, schema.getLogicalType(), conversion));
        }
        List<Object> items = new ArrayList<>();
        switch (schema.getType()) {
            case RECORD:
                Map<String, Object> named = new TreeMap<>();
                for (Schema.Field field : schema.getFields()) {
                    named.put(field.name(), of(((IndexedRecord) value).get(field.pos()), field.schema()));
                }
                return named;
            case ARRAY:
                for (Object item : (Collection<?>) value) items.add(of(item, schema.getElementType()));
                return items;
            case MAP:
                for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                    items.add(Arrays.asList(entry.getKey().toString(), of(entry.getValue(), schema.getValueType())));
                }
                return items;
            case BYTES:
                ByteBuffer buffer = (ByteBuffer) value;
                return Arrays.copyOfRange(buffer.array(), buffer.position(), buffer.limit());
            case FIXED:
                return ((GenericFixed) value).bytes();
            case STRING:
            case ENUM:
                return value.toString();
            default:
                return value;
        }
    }
}
